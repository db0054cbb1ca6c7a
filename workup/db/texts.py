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
from workup.db.errors import KeyUnavailable, Unavailable
from workup.db.transaction import Transaction

Parts = Mapping[str, str]
# Returned in place of a part that fails to decrypt. No real part can have this value, and it matches no hash.
ALTERED = "\x00altered"
# Parts whose names start with this are not compressed, because media are large and compressed already.
MEDIA = "media:"
_CHUNK_BYTES = 4 << 20
_UPLOAD_MS = 3_600_000
_INSERT = "INSERT INTO wu_texts VALUES (:id, :name, :chunk, :encrypted)"


def create_key(tx: Transaction, its_id: str) -> bytes:
    key = keys.new_key()
    tx.append("wu_data_keys", id=its_id, wrapped=tx.db.keyring.wrap(tx.setting("text_keys")[-1], key, its_id))
    return key


def data_keys(tx: Transaction, ids: Sequence[str]) -> dict[str, bytes]:
    """Returns the data keys by id. Ids whose key was destroyed are left out."""
    rows = tx.rows("SELECT id, wrapped FROM wu_data_keys WHERE id IN :ids", ids=list(ids))
    return {row["id"]: key for row in rows if (key := unwrapped(tx, row["id"], row["wrapped"]))}


def unwrapped(tx: Transaction, its_id: str, wrapped: bytes | None) -> bytes | None:
    """Returns None if the key was destroyed.

    A key that fails to decrypt is replaced by a random one, so that its text reads as altered and not as erased.
    """
    if not (wrapped and any(wrapped)):
        return None
    try:
        return tx.db.keyring.unwrap(wrapped, its_id)
    except (KeyUnavailable, ValueError) as error:
        if isinstance(error, KeyUnavailable) and keys.wrapping_key_id(wrapped) in tx.setting("text_keys"):
            raise
        return keys.new_key()


def put(tx: Transaction, its_id: str, parts: Parts, key: bytes | None = None) -> None:
    """Adds new parts to a record. Without `key`, the record's data key is looked up, or created if it has none."""
    key = key or data_keys(tx, [its_id]).get(its_id) or create_key(tx, its_id)
    tx.run_many(_INSERT, encrypted_rows(its_id, parts, key))


def replace(tx: Transaction, its_id: str, parts: Parts) -> None:
    tx.run("DELETE FROM wu_texts WHERE id = :id AND name IN :names", id=its_id, names=list(parts))
    put(tx, its_id, parts)


def get(tx: Transaction, ids: Sequence[str], names: Sequence[str]) -> defaultdict[str, dict[str, str]]:
    """Returns the named parts of each record, by id. Parts that do not exist are left out."""
    chunks = defaultdict[tuple[str, str], list[bytes]](list)
    query = "SELECT id, name, encrypted FROM wu_texts WHERE id IN :ids AND name IN :names ORDER BY id, name, chunk"
    for row in tx.rows(query, ids=list(ids), names=list(names)) if ids else ():
        chunks[row["id"], row["name"]].append(row["encrypted"])
    found = defaultdict[str, dict[str, str]](dict)
    held = data_keys(tx, list({its_id for its_id, _ in chunks})) if chunks else {}
    for (its_id, name), stored in chunks.items():
        if key := held.get(its_id):
            found[its_id][name] = _decrypted(its_id, name, stored, key)
    return found


def get_media(tx: Transaction, wanted: Sequence[tuple[str, str]]) -> list[str | None]:
    """Returns the medium for each pair of a record id and a part name, or None if it no longer exists."""
    held = data_keys(tx, list(dict(wanted)))
    stored = [(its_id, _hidden(name, held[its_id]) if its_id in held else "") for its_id, name in wanted]
    found = get(tx, list(held), [name for _, name in stored])
    return [found[its_id].get(name) for its_id, name in stored]


def destroy(tx: Transaction, ids: list[str]) -> None:
    tx.run(tx.db.dialect.DESTROY_KEYS, ids=ids)
    tx.run("DELETE FROM wu_texts WHERE id IN :ids", ids=ids)


def expire_in(tx: Transaction, kind: str, its_id: str, milliseconds: int | None) -> None:
    """Sets when the record's text expires. With None, the text is kept indefinitely."""
    if milliseconds is None:
        tx.run("DELETE FROM wu_expiries WHERE id = :id", id=its_id)
    else:
        sql = "INSERT INTO wu_expiries VALUES (:id, :kind, :due) ON CONFLICT (id) DO UPDATE SET due = excluded.due"
        tx.run(sql, id=its_id, kind=kind, due=tx.now + milliseconds)


def link(tx: Transaction, origins: Sequence[str], copy: str) -> None:
    """Records that `copy` repeats the text of `origins`. Erasure finds copies only through these links."""
    sql = "INSERT INTO wu_copies VALUES (:origin, :copy) ON CONFLICT DO NOTHING"
    tx.run_many(sql, ({"origin": origin, "copy": copy} for origin in origins))


@contextmanager
def uploading(db: Database, by_id: Mapping[str, dict[str, str]]) -> Iterator[None]:
    """Stores large media ahead of the caller's transaction, and removes them from the parts in `by_id`.

    Each chunk has its own transaction, so that no other writer waits long. The block must store the remaining parts and
    cancel the upload's expiry with `expire_in`. If it does not, the media are destroyed again.
    """
    large = [its_id for its_id, parts in by_id.items() if sum(map(len, parts.values())) > _CHUNK_BYTES]
    try:
        for its_id in large:
            with db.write(durable=False) as tx:
                key = create_key(tx, its_id)
                expire_in(tx, "upload", its_id, _UPLOAD_MS)
            media = {name: by_id[its_id].pop(name) for name in list(by_id[its_id]) if name.startswith(MEDIA)}
            for row in encrypted_rows(its_id, media, key):
                with db.write(durable=False) as tx:
                    tx.run(_INSERT, **row)
        yield
    finally:
        if large:
            with suppress(Unavailable), db.write() as tx:
                sql = "DELETE FROM wu_expiries WHERE id IN :ids AND kind = 'upload' RETURNING id"
                destroy(tx, tx.column(sql, ids=large))


def encrypted_rows(its_id: str, parts: Parts, key: bytes) -> Iterator[dict[str, Any]]:
    for name, text in parts.items():
        if name.startswith(MEDIA):
            name, plain = _hidden(name, key), keys.padded(text.encode())
        else:
            plain = keys.padded(zlib.compress(text.encode(), 1))
        starts = range(0, len(plain), _CHUNK_BYTES)
        for chunk, start in enumerate(starts):
            place = f"{its_id} {name} {chunk}/{len(starts)}"
            encrypted = keys.encrypt(key, plain[start : start + _CHUNK_BYTES], place)
            yield {"id": its_id, "name": name, "chunk": chunk, "encrypted": encrypted}


def _hidden(name: str, key: bytes) -> str:
    """A medium's name contains its hash, which must not survive an erasure. So the stored name is an HMAC of it."""
    return MEDIA + hmac.digest(key, name.encode(), "sha256").hex()


def _decrypted(its_id: str, name: str, chunks: list[bytes], key: bytes) -> str:
    try:
        plain = b"".join(
            keys.decrypt(key, each, f"{its_id} {name} {at}/{len(chunks)}") for at, each in enumerate(chunks)
        )
    except ValueError:
        return ALTERED
    plain = keys.unpadded(plain)
    return (plain if name.startswith(MEDIA) else zlib.decompress(plain)).decode()
