"""Follows the releases: judges each that is added, loads the default before its jobs come, and frees what has gone.

Every worker does all of it. A release is ready once each ready worker has loaded it, and refused if one cannot.
"""

import threading
import time
from contextlib import suppress

import structlog

from workup.errors import WorkupError
from workup.store import Database, Unavailable, is_outage, release_changes, releases, workers
from workup.types import Pin
from workup_worker.jobs.serving import Serving

log = structlog.get_logger()

_LOOK_SECONDS = 0.2
_DIED = "A worker stopped while it was loading it. Check that worker's log and memory, and add it again."


class Follower:
    def __init__(self, db: Database, serving: Serving) -> None:
        self._db, self._serving = db, serving
        self._catalog: releases.Catalog | None = None
        self._default: Pin | None = None
        self._begun: releases.ReleaseRecord | None = None

    def start(self) -> None:
        """The default is loaded before this returns, so that no job waits for it."""
        with suppress(Unavailable):
            self._load_default(releases.read(self._db))
        threading.Thread(target=self._follow, name="releases", daemon=True).start()

    def _follow(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            try:
                self._look()
            except Exception as error:
                if not is_outage(error):
                    log.exception("releases_not_followed")

    def _look(self) -> None:
        catalog = self._catalog = release_changes.free_files(self._db, self._catalog)
        self._load_default(catalog)
        for record in catalog.records.values():
            if record.state == "loading":
                self._judge(record, is_first=not catalog.default)
        self._serving.trim()

    def _load_default(self, catalog: releases.Catalog) -> None:
        if (pin := catalog.pin(None)) and pin != self._default:
            releases.tell(self._db, pin.name, self._serving.worker, verdict := self._serving.load(pin))
            self._default = pin
            if not verdict.error:
                log.info("default_release", release=pin.name, note="Jobs run on it, whatever the stage file now says.")

    def _judge(self, record: releases.ReleaseRecord, is_first: bool) -> None:
        db, worker = self._db, self._serving.worker
        if self._ended_a_worker(record):
            return release_changes.refuse(db, record, _DIED)
        if (mine := releases.verdicts(db, record.name).get(worker)) is None or mine.pending:
            self._begun = record
            releases.tell(db, record.name, worker, releases.Verdict(pending=True))
            mine = self._serving.load(record.pin)
            # Meanwhile another worker may have refused it, and its name been given to other stages.
            if releases.read(db).records.get(record.name) != record:
                return releases.tell(db, record.name, worker, None)
            releases.tell(db, record.name, worker, mine)
        verdicts = releases.verdicts(db, record.name)
        ready = {worker, *(each.name for each in workers.live(db) if each.status == "ready")}
        found = [verdicts.get(name) for name in sorted(ready)]
        if causes := [each.error for each in found if each and each.error]:
            release_changes.refuse(db, record, causes[0])
        elif all(each and not each.pending for each in found) and (not is_first or worker == min(ready)):
            # With the first, one worker sends its own adapters, and the others are spared that.
            self._accept(record, mine.warnings, is_first)

    def _ended_a_worker(self, record: releases.ReleaseRecord) -> bool:
        """One that takes more memory than there is must not end each worker in turn, at each start."""
        trying = {worker for worker, each in releases.verdicts(self._db, record.name).items() if each.pending}
        alive = {each.name for each in workers.live(self._db)}
        # In a container, the next worker has the same name.
        return bool(trying - alive) or (self._serving.worker in trying and self._begun != record)

    def _accept(self, record: releases.ReleaseRecord, warnings: list[str], is_first: bool) -> None:
        try:
            release_changes.accept(self._db, record, warnings, self._serving.own_definition() if is_first else None)
        except WorkupError as error:
            if is_outage(error):
                raise
            cause = f"The stage file that the workers started with could not be kept as a release. {error.message}"
            release_changes.refuse(self._db, record, cause)
