"""The store of a process that decides its setup: it gives Redis an archive and a text key, as the settings say."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from workup.archive import SqlArchive, Writer, archive_url
from workup.store import ArchiveAway, Database, Setup, Unusable, keys, ledger, workers
from workup.store.database import FORMAT, STALE
from workup.system import Settings, lock_on

# What an emptied Redis gets back from the archive, beside the counter and the heads.
KEPT_HASHES = (keys.FINGERPRINTS, keys.CHOICES)
CHAINS = (keys.LEDGER, keys.ACCESS)
NEEDS_ARCHIVE = "This Redis's ended jobs are in an archive. Set WORKUP_DATABASE_URL to it."


class Keeper(Database):
    archive: SqlArchive | None

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.archive = SqlArchive(self, url) if (url := archive_url(settings)) else None
        self._adopting = threading.RLock()

    def check(self) -> "Keeper":
        super().check()
        # A database that is away stops no start, since jobs run without it.
        with suppress(ArchiveAway):
            if self.archive:
                with self.writing() as writer:
                    self.unfiled_entries(writer, keys.LEDGER, 0)
        return self

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """To the archive, if it is this store's."""
        assert self.archive
        self.archive.require_this_stores()
        with self.archive.writing() as writer:
            if writer.facts().get("id") != self.setup.archive:
                raise self.archive.another_stores()
            yield writer

    def unfiled_entries(self, writer: Writer, chain: str, most: int) -> tuple[int, dict[int, str]]:
        """The length of the archive's chain, and the lines that follow it in Redis."""
        count, line = writer.last(chain)
        found = ledger.in_redis(self, count, count + max(1, most), chain)
        if found.pop(count, None) != line or (
            not count and ledger.count(self, chain) and not ledger.in_redis(self, 1, 1, chain)
        ):
            raise Unusable(
                f"Redis and the archive disagree at entry {count} of {chain}, so one of them was put back from an "
                "older copy. Run `workup restore`, or start the archive on an empty Redis."
            )
        return count, found

    def adopt(self) -> Setup:
        with self._adopting:
            while True:
                found = self.stored_setup()
                wanted, seed = self._wanted(found)
                if wanted == found:
                    return super().adopt()
                self.change_setup(found, wanted, **seed)

    def change_setup(self, found: Setup, wanted: Setup, **seed: Any) -> bool:
        """False if another process has changed it first. `migration.finish` then brings stored data into line."""
        if not found.stored:
            self._outwait_older_workers()
        seed = {"heads": {}, "hashes": {}, "counted": 0, **seed}
        done = self.run_under(found, "set_up", wanted=wanted.stored, format=FORMAT, earlier_key=found.key or "", **seed)
        if not done:
            raise Unusable(
                f"The archive {self.archive and self.archive.name} and this Redis hold different ledgers. Give this "
                "Redis a new database, or start the archive on an empty Redis."
            )
        return done is not STALE

    def _wanted(self, found: Setup) -> tuple[Setup, dict[str, Any]]:
        if found.archive and not self.archive:
            raise Unusable(NEEDS_ARCHIVE)
        archive, key, seed = found.archive, found.key, {}
        if self.archive and not archive:
            facts = self.archive.open()
            archive, key = facts["id"], key or facts.get("key")
            with self.archive.writing() as writer:
                heads = {chain: writer.last(chain) for chain in CHAINS}
                seed = {
                    "heads": {chain: {"seq": seq, "line": line} for chain, (seq, line) in heads.items() if seq},
                    "hashes": {name: writer.hash(name) for name in KEPT_HASHES},
                    "counted": int(facts.get("counter", 0)),
                }
        if key:
            for needed in filter(None, (key, self.redis.get(keys.UNFINISHED))):
                self.keyring.require(needed)
        elif self.settings.text_key_file or not self.settings.redis_url:
            key = self._first_key()
        return Setup(archive=archive, key=key), seed

    def _first_key(self) -> str:
        """Only while nothing is encrypted, so that no key is ever made in place of a lost one."""
        if held := self.keyring.load():
            return held[-1]
        try:
            with lock_on(self.keyring.path):
                return (self.keyring.load() or [self.keyring.add()])[-1]
        except OSError as error:
            raise Unusable(f"Cannot make the text key {self.keyring.path}: {error.strerror}.") from None

    def _outwait_older_workers(self) -> None:
        """One of a release before format 2 would go on writing format 1. Such a worker publishes no slots."""
        end = time.monotonic() + self.settings.lease_seconds + 1
        while older := [each.name for each in workers.live(self) if not self.redis.hexists(keys.SLOTS, each.name)]:
            if time.monotonic() > end:
                raise Unusable(f"The worker {older[0]} is of an earlier release. Stop it before this upgrade.")
            time.sleep(0.2)
