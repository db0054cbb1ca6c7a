"""Watches the release catalog: validates each new release, preloads the default, and frees retired releases.

Every worker does all of this. A release is ready once every ready worker has loaded it, and is refused if one cannot.
"""

import threading
import time
from itertools import count

import structlog

from workup.db import Database, DatabaseUnavailable, Transaction
from workup.errors import SetupError, WorkupError
from workup.jobs import workers
from workup.releases import catalog, changes
from workup.releases.catalog import Catalog, LoadVerdict, ReleaseRecord
from workup_worker.jobs.release_loader import ReleaseLoader

log = structlog.get_logger()

_POLL_SECONDS = 0.2
_WORKER_DIED_MESSAGE = (
    "A worker stopped while loading this release. Check that worker's log and memory, and add it again."
)


class ReleaseWatcher:
    def __init__(self, db: Database, loader: ReleaseLoader) -> None:
        self._db, self._loader = db, loader
        self._catalog: Catalog | None = None
        # The id of the default that this worker last tried to load.
        self._default: int | None = None
        self._validating: ReleaseRecord | None = None

    def start(self) -> None:
        """Loads the default release before returning, so that no job waits for it. Raises `SetupError`."""
        for tries in count():
            try:
                self._register()
                break
            except DatabaseUnavailable as error:
                if not tries:
                    log.warning("database_unavailable", cause=error.message)
                time.sleep(_POLL_SECONDS)
            except WorkupError as error:
                raise SetupError(f"The stage file could not be stored as a release. {error.message}") from None
        threading.Thread(target=self._poll_forever, name="releases", daemon=True).start()

    def _register(self) -> None:
        loader = self._loader
        with self._db.write(durable=False) as tx:
            catalog.drop_old_verdicts(tx, loader.worker)
            decides_default = changes.follows_stage_file(tx)
        if decides_default:
            loader.register(changes.register)
        known = self._refresh_catalog()
        if known.default and self._load_default(known.find(known.default)).error:
            loader.register(changes.register_alternative)
            known = self._refresh_catalog()
        for pin in known.ready_with_hash(loader.own_sha256):
            loader.record_verdict(release_id := known.find(pin.name).id, loader.load(release_id, pin))

    def _poll_forever(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                self.poll()
            except DatabaseUnavailable:
                continue
            except Exception:
                log.exception("releases_not_followed")

    def _refresh_catalog(self) -> Catalog:
        with self._db.read() as tx:
            known = self._catalog = catalog.read(tx, self._catalog)
            has_unused = bool(changes.with_unused_files(tx, known))
        if has_unused:
            with self._db.write() as tx:
                changes.free_files(tx)
        return known

    def poll(self) -> None:
        known = self._refresh_catalog()
        default = known.records.get(known.default or "")
        if default and (default.id != self._default or self._loader.should_retry(default.id)):
            self._load_default(default)
        for record in known.records.values():
            if record.state == "loading":
                self._validate(record)
        self._loader.trim()

    def _load_default(self, record: ReleaseRecord) -> LoadVerdict:
        # Clear this first, so that the next poll tries again if the verdict cannot be stored.
        self._default = None
        self._loader.record_verdict(record.id, verdict := self._loader.load(record.id, record.pin))
        self._default = record.id
        if not (verdict.error or verdict.is_own):
            log.info("default_release", release=record.name, note="Jobs run on this release, not on the stage file.")
        return verdict

    def _validate(self, record: ReleaseRecord) -> None:
        loader = self._loader
        with self._db.write(durable=False) as tx:
            if self._crashed_a_worker(tx, record):
                return changes.refuse(tx, record, _WORKER_DIED_MESSAGE)
            mine = catalog.verdicts(tx, record.id).get(loader.worker)
        if mine is None or mine.pending:
            self._validating = record
            loader.record_verdict(record.id, LoadVerdict(pending=True))
            mine = loader.load(record.id, record.pin)
        with self._db.write() as tx:
            # Meanwhile another worker may have refused it, and its name been given to other stages.
            if catalog.read(tx).records.get(record.name) != record:
                return catalog.set_verdict(tx, record.id, loader.worker, None)
            catalog.set_verdict(tx, record.id, loader.worker, mine)
            verdicts = catalog.verdicts(tx, record.id)
            ready = {loader.worker, *(each.name for each in workers.live(tx) if each.status == "ready")}
            found = [verdicts.get(name) for name in sorted(ready)]
            if causes := [each.error for each in found if each and each.error]:
                changes.refuse(tx, record, causes[0])
            elif all(each and not each.pending for each in found):
                changes.accept(tx, record, mine.warnings)

    def _crashed_a_worker(self, tx: Transaction, record: ReleaseRecord) -> bool:
        """Whether a worker died while loading this release, for example by running out of memory.

        Such a release is refused, because it would otherwise crash every worker at every start.
        """
        trying = {worker for worker, each in catalog.verdicts(tx, record.id).items() if each.pending}
        alive = {each.name for each in workers.live(tx)}
        # In a container, a restarted worker has the same name as the one that died.
        return bool(trying - alive) or (self._loader.worker in trying and self._validating != record)
