"""Identities and their display names.

An identity is what is stored as an owner, a signer or a reader. A key's identity is its name. With single sign-on, a
person's identity is derived from the provider's issuer and subject, so a rename changes only the display name.
"""

import json
from collections.abc import Iterable

from workup.audit import ledger
from workup.db import Transaction
from workup.types import Person, hash_text

# A key's name cannot contain a tilde, so it cannot collide with a person's identity.
_PREFIX = "sso~"


def identity_of(issuer: str, subject: str) -> str:
    return _PREFIX + hash_text(json.dumps([issuer, subject]))[:32]


def display_name(tx: Transaction, identity: str) -> str:
    """Returns a person's current name, or a key's name. It is untrusted input, so escape it like any other text."""
    return display_names(tx, [identity]).get(identity, identity)


def display_names(tx: Transaction, identities: Iterable[object]) -> dict[str, str]:
    """Returns the names of the single sign-on identities among these. Any other identity is its own display name."""
    if not (wanted := {each for each in identities if isinstance(each, str) and each.startswith(_PREFIX)}):
        return {}
    rows = tx.rows("SELECT id, name FROM wu_people WHERE id IN :ids", ids=sorted(wanted))
    return {row["id"]: row["name"] for row in rows}


def record_person(tx: Transaction, issuer: str, subject: str, name: str) -> str:
    """Stores a person who has signed in, and returns their identity.

    A new person or a new name gets a ledger entry, so that an export says who each identity is.
    """
    identity = identity_of(issuer, subject)
    if display_names(tx, [identity]).get(identity) != name:
        facts = {"issuer": issuer, "subject": subject, "name": name}
        sql = """
            INSERT INTO wu_people VALUES (:id, :issuer, :subject, :name, :seq)
            ON CONFLICT (id) DO UPDATE SET name = excluded.name, ledger_seq = excluded.ledger_seq"""
        seq = ledger.append(tx, {"kind": "person", "job_id": None, "owner": identity, **facts})
        tx.run(sql, id=identity, seq=seq, **facts)
    return identity


def entries_naming(tx: Transaction, identities: Iterable[str]) -> list[int]:
    """Returns the numbers of the ledger entries that give these people's current names."""
    return tx.column("SELECT ledger_seq FROM wu_people WHERE id IN :ids ORDER BY ledger_seq", ids=list(identities))


def list_all(tx: Transaction) -> list[Person]:
    sql = """
        SELECT id AS identity, name, issuer, subject,
            (SELECT count(*) FROM wu_sessions WHERE person = p.id AND expires > :now) AS sessions
        FROM wu_people p ORDER BY name, id"""
    return [Person(**row) for row in tx.rows(sql, now=tx.now)]
