"""API keys in the database. A key is 256 random bits, so it is safe to store its plain SHA-256."""

import secrets
from collections.abc import Iterable

from workup.audit import ledger
from workup.db import Database, Transaction, to_datetime
from workup.db.transaction import Row
from workup.errors import WorkupError
from workup.system import local_key
from workup.types import Key, KeyRequest, NewKey, hash_text, limits

LOCAL_KEY = Key(name="default", role="admin", source="local")
_ID_LENGTH = 12


def add(tx: Transaction, request: KeyRequest, by: str) -> NewKey:
    active = tx.column("SELECT name FROM wu_keys WHERE revoked IS NULL")
    if request.name in active and not request.additional:
        remedy = "Revoke it first, or ask for an additional key, which sees the same jobs."
        raise WorkupError("key_exists", f"There is already a key named {request.name}. {remedy}")
    if len(active) >= limits.KEYS:
        raise WorkupError("too_many_keys", f"There are {limits.KEYS:,} keys, which is the limit. Revoke one first.")
    secret = f"wk_{secrets.token_urlsafe(32)}"
    sha256 = hash_text(secret)
    facts = {"name": request.name, "role": request.role, "created": tx.now, "created_by": by}
    tx.append("wu_keys", id=sha256[:_ID_LENGTH], sha256=sha256, **facts)
    key = find(tx, sha256)
    assert key
    _append_ledger_entry(tx, "add", key, by)
    return NewKey(**key.model_dump(), key=secret)


def revoke(tx: Transaction, ids: Iterable[str], by: str) -> list[str]:
    """Revokes keys, and returns the ids of those that existed and were still active."""
    found = _select(tx, "WHERE id IN :ids AND revoked IS NULL", ids=list(ids))
    for key in found:
        tx.update("wu_keys", str(key.id), revoked=tx.now, revoked_by=by)
        _append_ledger_entry(tx, "revoke", key, by)
    return [str(key.id) for key in found]


def replace_local(db: Database) -> str:
    """Generates and returns a new key for the data folder. The old one stops working even if the database is down."""
    key = local_key.read_or_generate(db.settings.data_dir, replace=True)
    if db.has_tables():
        with db.write() as tx:
            # Write nothing before the first start has finished, as an earlier version's ledger may await import.
            if tx.setting("text_keys"):
                _append_ledger_entry(tx, "replace", LOCAL_KEY, LOCAL_KEY.name)
    return key


def find(tx: Transaction, sha256: str) -> Key | None:
    """Finds a key by its hash, even if it has been revoked."""
    return next(iter(_select(tx, "WHERE sha256 = :sha256", sha256=sha256)), None)


def list_all(tx: Transaction) -> list[Key]:
    """Returns all keys, oldest first, including revoked ones."""
    return _select(tx, "")


def any_added(tx: Transaction) -> bool:
    return bool(tx.value("SELECT 1 FROM wu_keys LIMIT 1"))


def _append_ledger_entry(tx: Transaction, action: str, key: Key, by: str) -> None:
    facts = {"action": action, "key_id": key.id, "name": key.name, "role": key.role}
    ledger.append(tx, {"kind": "key", "job_id": None, "owner": by, "by": by, **facts})


def _select(tx: Transaction, where: str, **values: object) -> list[Key]:
    return [_key_from_row(row) for row in tx.rows(f"SELECT * FROM wu_keys {where} ORDER BY seq", **values)]


def _key_from_row(row: Row) -> Key:
    return Key(
        **row,
        created_at=to_datetime(row["created"]),
        revoked_at=to_datetime(row["revoked"]) if row["revoked"] else None,
    )
