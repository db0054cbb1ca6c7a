"""Reads a store of format 1 or 2. Where Redis and the archive both have something, Redis has the newer."""

import base64
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

from workup.db import Transaction, keys, texts
from workup.errors import SetupError
from workup.maintenance.importer import old_archive, old_redis_keys
from workup.maintenance.importer.old_archive import OldArchive
from workup.maintenance.importer.old_records import OldJob, OldText, OldWorkup
from workup.types import hash_text

_ENCRYPTED = re.compile("\x01([0-9a-f]{16}):")
_HASH_SUFFIX = ":sha256"
_PAGE = 1_000
_NO_EXPIRY = -1
_TABLE_OF = {old_redis_keys.LEDGER: "workup_ledger", old_redis_keys.ACCESS: "workup_access"}


class OldStore:
    def __init__(self, tx: Transaction, redis: Any, binary: Any, archive: OldArchive | None) -> None:
        """`redis` decodes its replies, and `binary` does not."""
        self.redis, self.binary, self.archive = redis, binary, archive
        self._keyring, self._now = tx.db.keyring, tx.now
        setup, earlier_key = redis.mget(old_redis_keys.SETUP, old_redis_keys.UNFINISHED)
        archived_key = archive.fact("key") if archive else None
        # The id of the key that encrypted new text, or None if text was stored unencrypted.
        self.key_id: str | None = json.loads(setup or "{}").get("key") or archived_key
        self.key_ids = list(filter(None, (self.key_id, earlier_key, archived_key)))

    def ids(self, prefix: str) -> Iterator[str]:
        """Yields the rest of each Redis key that starts with `prefix`. SCAN may return a key twice."""
        return (key.removeprefix(prefix) for key in self.redis.scan_iter(f"{prefix}*", _PAGE))

    def job_ids(self) -> Iterator[str]:
        """Yields the job ids of the archive and of Redis. An id may appear twice."""
        yield from (row["id"] for row in self._archived("workup_jobs", "id"))
        yield from self.ids(old_redis_keys.JOB)

    def job(self, job_id: str) -> OldJob | None:
        fields = self._fields(old_redis_keys.JOB, "workup_jobs", job_id)
        return OldJob.model_validate(fields) if fields else None

    def workup(self, workup_id: str) -> OldWorkup | None:
        fields = self._fields(old_redis_keys.WORKUP, "workup_workups", workup_id)
        return OldWorkup.model_validate(fields) if fields else None

    def workups(self) -> Iterator[OldWorkup]:
        """Yields every work-up. If one appears twice, the first copy is the newer."""
        for each in self.ids(old_redis_keys.WORKUP):
            yield OldWorkup.model_validate(self.redis.hgetall(old_redis_keys.WORKUP + each))
        for row in self._archived("workup_workups", "id, record"):
            yield OldWorkup.model_validate_json(row["record"])

    def text(self, record_id: str) -> OldText:
        """Returns a job's or canvas note's text.

        An altered part becomes `texts.ALTERED`, so it still reads as altered.
        """
        key = old_redis_keys.TEXT + record_id
        pipe = self.redis.pipeline(transaction=False)
        stored, left, is_in_redis = pipe.hgetall(key).pttl(key).exists(old_redis_keys.JOB + record_id).execute()
        if stored or is_in_redis or not self.archive:
            parts = {name: self._decrypted(value, f"{record_id} {name}") for name, value in stored.items()}
            return OldText(_verify_part_hashes(parts), None if left == _NO_EXPIRY else self._now + left)
        rows = [row for row in self.archive.texts(record_id) if row["expires"] is None or row["expires"] > self._now]
        parts = {name: text for row in rows for name, text in self._decrypt_archived_parts(row).items()}
        return OldText(_verify_part_hashes(parts), rows[0]["expires"] if rows else None)

    def copies(self) -> Iterator[tuple[str, str]]:
        """Yields pairs of an origin and a record that was made from its text."""
        for row in self._archived("workup_jobs", "id, copies"):
            yield from ((row["id"], copy) for copy in json.loads(row["copies"]))
        for origin in self.ids(old_redis_keys.DERIVED):
            yield from ((origin, copy) for copy in self.redis.smembers(old_redis_keys.DERIVED + origin))

    def hash(self, key: str) -> dict[str, str]:
        return {**(self.archive.hash(key) if self.archive else {}), **self.redis.hgetall(key)}

    def entries(self, chain: str) -> Iterator[tuple[int, str]]:
        """Yields the number and the line of each entry in the ledger or the access log."""
        last = 0
        for row in self._archived(_TABLE_OF[chain], "seq, line"):
            yield (last := row["seq"]), row["line"]
        while page := self.redis.xrange(chain, f"{last + 1}-0", count=_PAGE):
            for stamp, fields in page:
                yield (last := int(stamp.partition("-")[0])), fields["entry"]

    def require_agreement(self) -> None:
        """Checks that Redis and the archive belong together.

        Redis keeps the last entry that it archived, so they overlap.
        """
        if not (self.archive and self.redis.exists(old_redis_keys.SETUP)):
            return
        for chain, table in _TABLE_OF.items():
            count, line = self.archive.last_entry(table)
            found = [fields["entry"] for _, fields in self.redis.xrange(chain, f"{count or 1}-0", f"{count or 1}-0")]
            if (found != [line]) if count else (not found and self.redis.xlen(chain)):
                raise SetupError(
                    f"Redis and the archive disagree at entry {count} of {chain}, so one of them was put back from an "
                    "older copy. Nothing was changed. Restore a backup, or start with an empty Redis to import only "
                    "the archive."
                )

    def change_marker(self) -> list[Any]:
        """Returns a value that changes whenever something writes to the store."""
        pipe = self.redis.pipeline(transaction=False).get(old_redis_keys.COUNTER)
        return list(pipe.xrevrange(old_redis_keys.LEDGER, count=1).xrevrange(old_redis_keys.ACCESS, count=1).execute())

    def _archived(self, table: str, columns: str) -> Iterator[dict[str, Any]]:
        return old_archive.rows(self.archive.tx, table, columns) if self.archive else iter(())

    def _fields(self, prefix: str, table: str, record_id: str) -> Any:
        found = self.redis.hgetall(prefix + record_id)
        return found or (self.archive and json.loads(self.archive.record(table, record_id) or "{}"))

    def _decrypted(self, stored: str, associated_data: str) -> str:
        """Raises `KeyUnavailable` if the key is not held, since the import would then lose the text."""
        if not (self.key_id and (found := _ENCRYPTED.match(stored))):
            return stored
        key = self._keyring.key(found[1])
        try:
            return keys.decrypt(
                key, base64.b64decode(stored[found.end() :].removesuffix(";")), associated_data
            ).decode()
        except ValueError:
            return texts.ALTERED

    def _decrypt_archived_parts(self, row: dict[str, Any]) -> dict[str, str]:
        try:
            key = bytes.fromhex(self._decrypted(row["key"], f"{row['id']} archive"))
            return dict(json.loads(zlib.decompress(keys.decrypt(key, row["encrypted"], row["id"]))))
        except ValueError:
            return dict.fromkeys(("request", "generation", "result"), texts.ALTERED)


def _verify_part_hashes(parts: dict[str, str]) -> dict[str, str]:
    """Some parts were stored with their hash beside them. This checks those parts, and drops the hashes."""
    return {
        name: text if parts.get(name + _HASH_SUFFIX) in (None, hash_text(text)) else texts.ALTERED
        for name, text in parts.items()
        if not name.endswith(_HASH_SUFFIX)
    }
