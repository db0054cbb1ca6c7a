"""Imports the releases with their files, and gives each the id that jobs refer to it by."""

import json

from workup.db import Transaction, blobs, to_datetime
from workup.maintenance.importer import old_redis_keys
from workup.maintenance.importer.old_records import OldWorkup
from workup.maintenance.importer.old_store import OldStore
from workup.releases import catalog, changes
from workup.releases.catalog import FIRST_ID, ReleaseRecord
from workup.types import INITIAL_RELEASE
from workup.workflows import rules


class ImportedReleases:
    def __init__(self, tx: Transaction, old: OldStore) -> None:
        self._tx = tx
        self._records: dict[tuple[str, str], ReleaseRecord] = {}
        self._rules: dict[int | None, list[str]] = {}
        # The workers' last manifest describes their own stage file, which is what a job with no release ran on.
        self._manifest = json.loads(old.redis.get(old_redis_keys.MANIFEST) or "{}")
        for name, stored in sorted(old.redis.hgetall(old_redis_keys.RELEASES).items()):
            fields = json.loads(stored)
            new = {
                "id": FIRST_ID if name == INITIAL_RELEASE else self._next_id(),
                "from_start": name == INITIAL_RELEASE,
            }
            record = ReleaseRecord(**fields, **new, has_files=fields["held"])
            self._records[name, record.sha256] = changes.save(tx, record)
        if default := old.redis.hget(old_redis_keys.RELEASE_STATE, "default"):
            tx.set_setting("default_release", default)
        for sha256, definition in old.redis.hscan_iter(old_redis_keys.DEFINITIONS, count=10):
            sql = "INSERT INTO wu_definitions VALUES (:sha256, :definition) ON CONFLICT DO NOTHING"
            tx.run(sql, sha256=sha256, definition=definition)
        for sha256 in catalog.referenced_blobs(tx, list(self._records.values())):
            if (piece := old.binary.get(old_redis_keys.PIECE + sha256)) is not None:
                blobs.claim(tx, [blobs.put(tx, piece)])

    def id_of(self, name: str | None, sha256: str | None) -> int | None:
        if not (name and sha256):
            return None
        if (name, sha256) not in self._records:
            self._records[name, sha256] = changes.save(self._tx, self._placeholder(name, sha256))
        return self._records[name, sha256].id

    def rules_of(self, workup: OldWorkup) -> list[str]:
        """Returns the hashes of the releases whose review rules apply to the work-up from now on."""
        release_id = self.id_of(workup.release, workup.release_sha256)
        if release_id not in self._rules:
            self._rules[release_id] = rules.release_hashes_in_force(self._tx, release_id)
        return self._rules[release_id]

    def id_of_name(self, name: str) -> int | None:
        return next((record.id for (known, _), record in self._records.items() if known == name), None)

    def chain_of(self, name: str | None, sha256: str | None, chain: str | None) -> list[str]:
        """Returns a release's stage chain, which is empty if it is not known."""
        record = self._records.get((name or "", sha256 or ""))
        outline = record.model_dump(include={"chain", "chains"}) if record else self._manifest
        return list(outline.get("chains", {}).get(chain, []) if chain else outline.get("chain", []))

    def _placeholder(self, name: str, sha256: str) -> ReleaseRecord:
        """Makes a placeholder for a release that was lost with Redis, but whose jobs are in the archive."""
        is_taken = name == INITIAL_RELEASE or self.id_of_name(name)
        return ReleaseRecord(
            id=self._next_id(),
            name=f"{name[:55]}-{sha256[:8]}" if is_taken else name,
            sha256=sha256,
            state="retired",
            was_ready=True,
            has_files=False,
            created_at=to_datetime(self._tx.now),
            created_by="import",
            stages=[],
            chain=[],
            chains={},
        )

    def _next_id(self) -> int:
        return max([FIRST_ID, *(record.id for record in self._records.values())]) + 1
