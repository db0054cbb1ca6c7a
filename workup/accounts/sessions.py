"""The sessions of signed-in browsers. Only the hash of a session's token is stored."""

import json
import secrets
from dataclasses import dataclass

from workup.audit import access
from workup.db import Transaction
from workup.types import hash_text


@dataclass(frozen=True)
class Session:
    identity: str
    issuer: str
    # The person's groups that had a role when they signed in.
    groups: list[str]


def begin(tx: Transaction, identity: str, groups: list[str]) -> str:
    """Starts a session, and returns the token for the browser's cookie."""
    token, lasts = secrets.token_urlsafe(32), round(tx.settings.session_hours * 3_600_000)
    tx.run("DELETE FROM wu_sessions WHERE expires <= :now", now=tx.now)
    tx.insert("wu_sessions", sha256=hash_text(token), person=identity, group_names=groups, expires=tx.now + lasts)
    access.append(tx, "sign_in", person=identity)
    return token


def find(tx: Transaction, token: str) -> Session | None:
    """Returns None if the session has expired or was ended."""
    sql = "SELECT * FROM wu_sessions JOIN wu_people ON id = person WHERE sha256 = :sha256 AND expires > :now"
    for row in tx.rows(sql, sha256=hash_text(token), now=tx.now):
        return Session(row["person"], row["issuer"], json.loads(row["group_names"]))
    return None


def end(tx: Transaction, token: str) -> None:
    if session := find(tx, token):
        tx.run("DELETE FROM wu_sessions WHERE sha256 = :sha256", sha256=hash_text(token))
        access.append(tx, "sign_out", person=session.identity, by=session.identity)


def end_all(tx: Transaction, identity: str, by: str) -> None:
    if tx.run("DELETE FROM wu_sessions WHERE person = :person AND expires > :now", person=identity, now=tx.now):
        access.append(tx, "sign_out", person=identity, by=by)
