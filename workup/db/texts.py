"""Stores patient text. Each job, work-up and canvas note has named parts, encrypted under its own data key.

Text is erased by destroying that key (crypto-shredding), so any copy of the ciphertext becomes unreadable too.
"""

import hmac
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from workup.db import keys
from workup.db.database import Database
from workup.db.errors import DatabaseUnavailable, KeyUnavailable
from workup.db.transaction import Transaction

Parts = Mapping[str, str]
# Returned in place of a part that fails to decrypt. No real part can have this value, and it matches no hash.
ALTERED = "\x00altered"
# Parts whose names start with this are not compressed, because media are large and compressed already.
MEDIA_PREFIX = "media:"
_CHUNK_BYTES = 4 << 20
_UPLOAD_TTL_MS = 3_600_000
_INSERT = "INSERT INTO wu_texts VALUES (:id, :name, :chunk, :encrypted)"


def create_key(tx: Transaction, record_id: str) -> bytes:
    key = keys.new_key()
    tx.append("wu_data_keys", id=record_id, wrapped=tx.db.keyring.wrap(tx.setting("text_keys")[-1], key, record_id))
    return key


def data_keys(tx: Transaction, ids: Sequence[str]) -> dict[str, bytes]:
    """Returns the data keys by id. Ids whose key was destroyed are left out."""
    rows = tx.rows("SELECT id, wrapped FROM wu_data_keys WHERE id IN :ids", ids=list(ids))
    return {row["id"]: key for row in rows if (key := unwrap_data_key(tx, row["id"], row["wrapped"]))}


def unwrap_data_key(tx: Transaction, record_id: str, wrapped: bytes | None) -> bytes | None:
    """Returns None if the key was destroyed.

    A key that fails to decrypt is replaced by a random one, so that its text reads as altered and not as erased.
    """
    if not (wrapped and any(wrapped)):
        return None
    try:
        return tx.db.keyring.unwrap(wrapped, record_id)
    except (KeyUnavailable, ValueError) as error:
        if isinstance(error, KeyUnavailable) and keys.wrapping_key_id(wrapped) in tx.setting("text_keys"):
            raise
        return keys.new_key()


def put(tx: Transaction, record_id: str, parts: Parts, key: bytes | None = None) -> None:
    """Adds new parts to a record. Without `key`, the record's data key is looked up, or created if it has none."""
    key = key or data_keys(tx, [record_id]).get(record_id) or create_key(tx, record_id)
    tx.run_many(_INSERT, encrypted_rows(record_id, parts, key))


def replace(tx: Transaction, record_id: str, parts: Parts) -> None:
    tx.run("DELETE FROM wu_texts WHERE id = :id AND name IN :names", id=record_id, names=list(parts))
    put(tx, record_id, parts)


def get(tx: Transaction, ids: Sequence[str], names: Sequence[str]) -> defaultdict[str, dict[str, str]]:
    """Returns the named parts of each record, by id. Parts that do not exist are left out."""
    chunks = defaultdict[tuple[str, str], list[bytes]](list)
    query = "SELECT id, name, encrypted FROM wu_texts WHERE id IN :ids AND name IN :names ORDER BY id, name, chunk"
    for row in tx.rows(query, ids=list(ids), names=list(names)) if ids else ():
        chunks[row["id"], row["name"]].append(row["encrypted"])
    found = defaultdict[str, dict[str, str]](dict)
    key_by_id = data_keys(tx, list({record_id for record_id, _ in chunks})) if chunks else {}
    for (record_id, name), stored in chunks.items():
        if key := key_by_id.get(record_id):
            found[record_id][name] = _decrypt_part(record_id, name, stored, key)
    return found


def get_media(tx: Transaction, wanted: Sequence[tuple[str, str]]) -> list[str | None]:
    """Returns the medium for each pair of a record id and a part name, or None if it no longer exists."""
    key_by_id = data_keys(tx, list(dict(wanted)))
    stored = [
        (record_id, _stored_media_name(name, key_by_id[record_id]) if record_id in key_by_id else "")
        for record_id, name in wanted
    ]
    found = get(tx, list(key_by_id), [name for _, name in stored])
    return [found[record_id].get(name) for record_id, name in stored]


def destroy(tx: Transaction, ids: list[str]) -> None:
    tx.run(tx.db.dialect.DESTROY_KEYS, ids=ids)
    tx.run("DELETE FROM wu_texts WHERE id IN :ids", ids=ids)


def expire_in(tx: Transaction, kind: str, record_id: str, milliseconds: int | None) -> None:
    """Sets when the record's text expires. With None, the text is kept indefinitely."""
    if milliseconds is None:
        tx.run("DELETE FROM wu_expiries WHERE id = :id", id=record_id)
    else:
        sql = "INSERT INTO wu_expiries VALUES (:id, :kind, :due) ON CONFLICT (id) DO UPDATE SET due = excluded.due"
        tx.run(sql, id=record_id, kind=kind, due=tx.now + milliseconds)


def link_copy(tx: Transaction, origins: Sequence[str], copy: str) -> None:
    """Records that `copy` repeats the text of `origins`. Erasure finds copies only through these links."""
    sql = "INSERT INTO wu_copies VALUES (:origin, :copy) ON CONFLICT DO NOTHING"
    tx.run_many(sql, ({"origin": origin, "copy": copy} for origin in origins))


@contextmanager
def uploading_large_media(db: Database, by_id: Mapping[str, dict[str, str]]) -> Iterator[None]:
    """Stores large media ahead of the caller's transaction, and removes them from the parts in `by_id`.

    Each chunk has its own transaction, so that no other writer waits long. The block must store the remaining parts and
    cancel the upload's expiry with `expire_in`. If it does not, the media are destroyed again.
    """
    large = [record_id for record_id, parts in by_id.items() if sum(map(len, parts.values())) > _CHUNK_BYTES]
    try:
        for record_id in large:
            with db.write(durable=False) as tx:
                key = create_key(tx, record_id)
                expire_in(tx, "upload", record_id, _UPLOAD_TTL_MS)
            media = {
                name: by_id[record_id].pop(name) for name in list(by_id[record_id]) if name.startswith(MEDIA_PREFIX)
            }
            for row in encrypted_rows(record_id, media, key):
                with db.write(durable=False) as tx:
                    tx.run(_INSERT, **row)
        yield
    finally:
        if large:
            with suppress(DatabaseUnavailable), db.write() as tx:
                sql = "DELETE FROM wu_expiries WHERE id IN :ids AND kind = 'upload' RETURNING id"
                destroy(tx, tx.column(sql, ids=large))


def encrypted_rows(record_id: str, parts: Parts, key: bytes) -> Iterator[dict[str, Any]]:
    for name, text in parts.items():
        if name.startswith(MEDIA_PREFIX):
            name, plain = _stored_media_name(name, key), keys.pad(text.encode())
        else:
            plain = keys.pad(zlib.compress(text.encode(), 1))
        starts = range(0, len(plain), _CHUNK_BYTES)
        for chunk, start in enumerate(starts):
            associated_data = f"{record_id} {name} {chunk}/{len(starts)}"
            encrypted = keys.encrypt(key, plain[start : start + _CHUNK_BYTES], associated_data)
            yield {"id": record_id, "name": name, "chunk": chunk, "encrypted": encrypted}


def _stored_media_name(name: str, key: bytes) -> str:
    """A medium's name contains its hash, which must not survive an erasure. So the stored name is an HMAC of it."""
    return MEDIA_PREFIX + hmac.digest(key, name.encode(), "sha256").hex()


def _decrypt_part(record_id: str, name: str, chunks: list[bytes], key: bytes) -> str:
    try:
        plain = b"".join(
            keys.decrypt(key, each, f"{record_id} {name} {at}/{len(chunks)}") for at, each in enumerate(chunks)
        )
    except ValueError:
        return ALTERED
    plain = keys.unpad(plain)
    return (plain if name.startswith(MEDIA_PREFIX) else zlib.decompress(plain)).decode()
