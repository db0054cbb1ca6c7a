"""The stages that a job runs on: its release's, or else those that the worker started with."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import structlog

from workup.errors import JobError, SetupError, WorkupError
from workup.stages import Definition, Lineup
from workup.store import Database, JobRecord, is_outage, pieces, releases, workers
from workup.types import EngineInfo, Generation, Pin, hash_structure
from workup_worker.engine import Generator, Sequence, host_releases

if TYPE_CHECKING:
    from workup_worker.engine.releases.host import Host, OpenRelease

log = structlog.get_logger()

_MOST_OPEN = 8
# A release that could not be loaded is tried again after this, since memory or disk may be free by then.
_RETRY_SECONDS = 30
_NOT_OVER_VLLM = (
    "The worker generates on a vLLM server (WORKUP_VLLM_URL), whose adapters Workup can neither load nor hash. "
    "Releases need workers that run the model themselves."
)


class ForAnotherWorker(Exception):
    """This worker cannot load the job's release, and another may."""


class Served(NamedTuple):
    """Stages on an engine, with the hashes of their fingerprints."""

    lineup: Lineup
    info: EngineInfo
    prepare: Callable[[Generation], Sequence]
    by_stage: dict[str, str]
    whole: str

    @classmethod
    def of(cls, lineup: Lineup, info: EngineInfo, prepare: Callable[[Generation], Sequence]) -> Served:
        by_stage = {stage: hash_structure(each) for stage, each in info.fingerprints.items()}
        return cls(lineup, info, prepare, by_stage, hash_structure(by_stage))


class Serving:
    def __init__(self, db: Database, generator: Generator, lineup: Lineup, worker: str) -> None:
        self._db, self._generator, self.worker = db, generator, worker
        self._own = Served.of(lineup, generator.info, generator.prepare)
        self._host = host_releases(db.settings, lineup, generator)
        # By hash, the most recently used last.
        self._open: OrderedDict[str, tuple[OpenRelease, Served]] = OrderedDict()
        self._turn = threading.Lock()
        # By name: why each could not be loaded, and when.
        self._refused: dict[str, tuple[str, float]] = {}

    @contextmanager
    def stages_for(self, job: JobRecord) -> Iterator[Served]:
        """The job's adapter is in memory for the block. Raises `ForAnotherWorker`, or `release_gone`."""
        with ExitStack() as held:
            yield self._of_release(job.pin, job.stage, held) if job.pin else self._of_worker()

    def load(self, pin: Pin) -> releases.Verdict:
        """Every adapter of it, as far as the budget then lets them stay."""
        try:
            opened, served = self._opened(pin)
            with opened.holding(*opened.adapters):
                self._refused.pop(pin.name, None)
                return releases.Verdict(warnings=served.info.warnings)
        except WorkupError as error:
            return self._refuse(pin, error)

    def own_definition(self) -> Definition:
        """Of the stages that the worker started with. Its pieces are then in Redis."""
        bundle = self._require_host().own_bundle()
        for piece in pieces.missing(self._db, bundle.definition.pieces):
            pieces.put(self._db, piece, bundle.piece(piece))
        return bundle.definition

    def trim(self) -> None:
        if self._host:
            self._host.residents.trim()

    def left_to_others(self) -> list[str]:
        """The releases whose jobs this worker should not take."""
        return [name for name in self._refused.copy() if self._cause(name) and self._others_may_load(name)]

    def _of_worker(self) -> Served:
        if (own := self._own).info is not (info := self._generator.info):
            own = self._own = Served.of(own.lineup, info, own.prepare)
        return own

    def _of_release(self, pin: Pin, stage: str, held: ExitStack) -> Served:
        if not (cause := self._cause(pin.name)):
            try:
                opened, served = self._opened(pin)
                held.enter_context(opened.holding(stage))
                return served
            except WorkupError as error:
                releases.tell(self._db, pin.name, self.worker, verdict := self._refuse(pin, error))
                cause = verdict.error
        if self._others_may_load(pin.name):
            raise ForAnotherWorker
        raise JobError("release_gone", f"No worker can load the release {pin.name}. {cause}")

    def _opened(self, pin: Pin) -> tuple[OpenRelease, Served]:
        if not (found := self._open.get(pin.sha256)):
            opened = self._require_host().open(releases.definition(self._db, pin), partial(pieces.get, self._db))
            found = opened, Served.of(opened.lineup, opened.preparer.info, opened.prepare)
        with self._turn:
            self._open[pin.sha256] = found
            self._open.move_to_end(pin.sha256)
            while len(self._open) > _MOST_OPEN:
                self._open.popitem(last=False)
        return found

    def _require_host(self) -> Host:
        if self._host is None:
            raise SetupError(_NOT_OVER_VLLM)
        return self._host

    def _refuse(self, pin: Pin, error: WorkupError) -> releases.Verdict:
        if is_outage(error):
            raise error
        log.warning("release_not_loaded", release=pin.name, cause=error.message)
        self._refused[pin.name] = error.message, time.monotonic()
        return releases.Verdict(error=error.message)

    def _cause(self, name: str) -> str | None:
        cause, when = self._refused.get(name, (None, 0))
        if cause and time.monotonic() - when > _RETRY_SECONDS:
            releases.tell(self._db, name, self.worker, None)
            self._refused.pop(name, None)
            return None
        return cause

    def _others_may_load(self, name: str) -> bool:
        """One that is still loading its model counts."""
        unable = {self.worker, *(worker for worker, found in releases.verdicts(self._db, name).items() if found.error)}
        return any(each.name not in unable and not each.uses_vllm for each in workers.live(self._db))
