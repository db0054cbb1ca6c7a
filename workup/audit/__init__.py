"""Ledger entries, signed heads and evidence files, which are checked offline. See docs/reference/formats.md.

Only `ledger`, `tree` and `access` use the database.
"""

from .entries import ChainLink, LedgerError, parse, timestamp
from .evidence import Evidence, JobEvidence, verify_evidence
from .heads import Head, HeadKind, make_head
from .keyfile import load_or_make_key, parse_private_key, read_public_key
from .proofs import Consistency, verify_consistency
from .verification import Verdict, verify
