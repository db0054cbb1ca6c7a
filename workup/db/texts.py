"""Patient text. Each job, work-up and note has named parts, encrypted under a data key of its own.

Destroying that key is what erases the text, wherever a copy of its bytes may linger.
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
# Stands for a part that does not decrypt. No part can be this, and it matches no hash.
ALTERED = "\x00altered"
# Media are compressed already, and may be large.
MEDIA = "media:"
_CHUNK_BYTES = 4 << 20
_UPLOAD_MS = 3_600_000
_INSERT = "INSERT INTO wu_texts VALUES (:id, :name, :chunk, :encrypted)"


def create_key(tx: Transaction, its_id: str) -> bytes:
    key = keys.new_key()
    tx.append("wu_data_keys", id=its_id, wrapped=tx.db.keyring.wrap(tx.setting("text_keys")[-1], key, its_id))
    return key


def data_keys(tx: Transaction, ids: Sequence[str]) -> dict[str, bytes]:
    """Of those that still have one."""
    rows = tx.rows("SELECT id, wrapped FROM wu_data_keys WHERE id IN :ids", ids=list(ids))
    return {row["id"]: key for row in rows if (key := unwrapped(tx, row["id"], row["wrapped"]))}


def unwrapped(tx: Transaction, its_id: str, wrapped: bytes | None) -> bytes | None:
    """None if it was destroyed. A key that does not decrypt is given as a random one, which reads nothing."""
    if not (wrapped and any(wrapped)):
        return None
    try:
        return tx.db.keyring.unwrap(wrapped, its_id)
    except (KeyUnavailable, ValueError) as error:
        if isinstance(error, KeyUnavailable) and keys.wrapping_key_id(wrapped) in tx.setting("text_keys"):
            raise
        return keys.new_key()


def put(tx: Transaction, its_id: str, parts: Parts, key: bytes | None = None) -> None:
    """Adds parts that it does not have yet. Without `key`, its own is looked up, or else made."""
    key = key or data_keys(tx, [its_id]).get(its_id) or create_key(tx, its_id)
    tx.run_many(_INSERT, encrypted_rows(its_id, parts, key))


def replace(tx: Transaction, its_id: str, parts: Parts) -> None:
    tx.run("DELETE FROM wu_texts WHERE id = :id AND name IN :names", id=its_id, names=list(parts))
    put(tx, its_id, parts)


def get(tx: Transaction, ids: Sequence[str], names: Sequence[str]) -> defaultdict[str, dict[str, str]]:
    """By id, those of the parts that exist."""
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
    """For each id and name."""
    held = data_keys(tx, list(dict(wanted)))
    stored = [(its_id, _hidden(name, held[its_id]) if its_id in held else "") for its_id, name in wanted]
    found = get(tx, list(held), [name for _, name in stored])
    return [found[its_id].get(name) for its_id, name in stored]


def destroy(tx: Transaction, ids: list[str]) -> None:
    tx.run(tx.db.dialect.DESTROY_KEYS, ids=ids)
    tx.run("DELETE FROM wu_texts WHERE id IN :ids", ids=ids)


def expire_in(tx: Transaction, kind: str, its_id: str, milliseconds: int | None) -> None:
    """None keeps it."""
    if milliseconds is None:
        tx.run("DELETE FROM wu_expiries WHERE id = :id", id=its_id)
    else:
        sql = "INSERT INTO wu_expiries VALUES (:id, :kind, :due) ON CONFLICT (id) DO UPDATE SET due = excluded.due"
        tx.run(sql, id=its_id, kind=kind, due=tx.now + milliseconds)


def link(tx: Transaction, origins: Sequence[str], copy: str) -> None:
    """The only way in which a copy of a text is tied to its origin, so that erasing the origin erases it too."""
    sql = "INSERT INTO wu_copies VALUES (:origin, :copy) ON CONFLICT DO NOTHING"
    tx.run_many(sql, ({"origin": origin, "copy": copy} for origin in origins))


@contextmanager
def uploading(db: Database, by_id: Mapping[str, dict[str, str]]) -> Iterator[None]:
    """Moves large media out of these parts and stores them, a chunk in each transaction, so no writer waits long.

    The block stores the rest, and cancels their expiry with `expire_in`. Otherwise they are destroyed again.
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
    """A medium's name has its hash, which must not outlast the key."""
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
