"""The two ways in which anything is hashed: text as UTF-8, structures in their RFC 8785 form."""

import hashlib
from typing import Any

import rfc8785


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def hash_structure(value: Any) -> str:
    return hashlib.sha256(rfc8785.dumps(value)).hexdigest()
