"""Follows the releases: judges each that is added, loads the default before its jobs come, and frees what has gone.

Every worker does all of it. A release is ready once each ready worker has loaded it, and refused if one cannot.
"""

import threading
import time

import structlog

from workup.db import Database, Transaction, Unavailable
from workup.errors import SetupError, WorkupError
from workup.jobs import workers
from workup.releases import catalog, changes
from workup.releases.catalog import Catalog, ReleaseRecord, Verdict
from workup_worker.jobs.serving import Serving

log = structlog.get_logger()

_LOOK_SECONDS = 0.2
_DIED = "A worker stopped while it was loading it. Check that worker's log and memory, and add it again."


class Follower:
    def __init__(self, db: Database, serving: Serving) -> None:
        self._db, self._serving = db, serving
        self._catalog: Catalog | None = None
        # The id of the default that was last loaded, and whether that failed.
        self._default: tuple[int, bool] | None = None
        self._begun: ReleaseRecord | None = None

    def start(self) -> None:
        """The default is loaded before this returns, so that no job waits for it. Raises `SetupError`."""
        while True:
            try:
                self._serving.register()
                self._load_default(self._read())
                break
            except Unavailable:
                time.sleep(_LOOK_SECONDS)
            except WorkupError as error:
                raise SetupError(f"The stage file could not be kept as a release. {error.message}") from None
        threading.Thread(target=self._follow, name="releases", daemon=True).start()

    def _follow(self) -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            try:
                self._look()
            except Unavailable:
                continue
            except Exception:
                log.exception("releases_not_followed")

    def _read(self) -> Catalog:
        with self._db.read() as tx:
            known = self._catalog = catalog.read(tx, self._catalog)
            has_unused = bool(changes.unused(tx, known))
        if has_unused:
            with self._db.write() as tx:
                changes.free_files(tx)
        return known

    def _look(self) -> None:
        self._load_default(known := self._read())
        for record in known.records.values():
            if record.state == "loading":
                self._judge(record)
        self._serving.trim()

    def _load_default(self, known: Catalog) -> None:
        """One that failed is tried again now and then, since memory or disk may be free by then."""
        if not known.default:
            return
        record = known.find(known.default)
        if self._default != (record.id, False) and not (
            self._default == (record.id, True) and self._is_refused(record)
        ):
            self._serving.tell(record.id, verdict := self._serving.load(record.id, record.pin))
            self._default = record.id, bool(verdict.error)
            if not (verdict.error or record.from_start):
                log.info("default_release", release=record.name, note="Jobs run on it, whatever the stage file says.")

    def _is_refused(self, record: ReleaseRecord) -> bool:
        return bool(self._serving.refusal(record.id))

    def _judge(self, record: ReleaseRecord) -> None:
        serving = self._serving
        with self._db.write(durable=False) as tx:
            if self._ended_a_worker(tx, record):
                return changes.refuse(tx, record, _DIED)
            mine = catalog.verdicts(tx, record.id).get(serving.worker)
        if mine is None or mine.pending:
            self._begun = record
            serving.tell(record.id, Verdict(pending=True))
            mine = serving.load(record.id, record.pin)
        with self._db.write() as tx:
            # Meanwhile another worker may have refused it, and its name been given to other stages.
            if catalog.read(tx).records.get(record.name) != record:
                return catalog.set_verdict(tx, record.id, serving.worker, None)
            catalog.set_verdict(tx, record.id, serving.worker, mine)
            verdicts = catalog.verdicts(tx, record.id)
            ready = {serving.worker, *(each.name for each in workers.live(tx) if each.status == "ready")}
            found = [verdicts.get(name) for name in sorted(ready)]
            if causes := [each.error for each in found if each and each.error]:
                changes.refuse(tx, record, causes[0])
            elif all(each and not each.pending for each in found):
                changes.accept(tx, record, mine.warnings)

    def _ended_a_worker(self, tx: Transaction, record: ReleaseRecord) -> bool:
        """One that takes more memory than there is must not end each worker in turn, at each start."""
        trying = {worker for worker, each in catalog.verdicts(tx, record.id).items() if each.pending}
        alive = {each.name for each in workers.live(tx)}
        # In a container, the next worker has the same name.
        return bool(trying - alive) or (self._serving.worker in trying and self._begun != record)
