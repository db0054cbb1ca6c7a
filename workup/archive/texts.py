"""A job's text as the archive holds it: compressed, and encrypted under a key of its own."""

import json
import zlib

from workup.store import Database, Text, cipher, media, texts

_PART = "archive"


def media_id(job_id: str) -> str:
    return f"{job_id} media"


def rows(job_id: str, parts: dict[str, str]) -> dict[str, dict[str, str]]:
    """The parts by the id of their row. Media have their own, which a poll or a list does not read."""
    found: dict[str, dict[str, str]] = {}
    for name, text in parts.items():
        found.setdefault(media_id(job_id) if name.startswith(media.PREFIX) else job_id, {})[name] = text
    return found


def pack(db: Database, job_id: str, parts: dict[str, str]) -> tuple[bytes, str]:
    """The text and its key."""
    key = cipher.new_key()
    packed = zlib.compress(json.dumps(parts).encode(), 1)
    return cipher.encrypt_bytes(key, packed, job_id), db.encrypt(Text(key.hex(), f"{job_id} {_PART}"), db.setup)


def unpack(db: Database, job_id: str, encrypted: bytes, stored_key: str) -> dict[str, str]:
    try:
        key = bytes.fromhex(db.decrypt(stored_key, f"{job_id} {_PART}"))
        return dict(json.loads(zlib.decompress(cipher.decrypt_bytes(key, encrypted, job_id))))
    except ValueError:
        return dict.fromkeys(("request", "generation", "result"), texts.ALTERED)


def reencrypted(db: Database, job_id: str, stored_key: str) -> str | None:
    return texts.reencrypted(db, job_id, _PART, stored_key)
