"""Loads the stages and adapters of the release that a job is pinned to."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

import structlog

from workup.db import Database, DatabaseUnavailable, Transaction, blobs
from workup.errors import JobError, SetupError, WorkupError
from workup.jobs import JobRecord, workers
from workup.releases import catalog
from workup.releases.catalog import LoadVerdict
from workup.stages import ReleaseDefinition, StageConfig
from workup.stages.bundle import ReleaseBundle, read_chat_templates
from workup.types import EngineInfo, Generation, ReleasePin, hash_structure
from workup_worker.engine import Generator, Sequence, host_releases

if TYPE_CHECKING:
    from workup_worker.engine.releases.host import OpenRelease

log = structlog.get_logger()

_MAX_OPEN_RELEASES = 8
# A release that could not be loaded is tried again after this, since memory or disk may be free by then.
_RETRY_SECONDS = 30
_VLLM_CANNOT_LOAD_MESSAGE = (
    "The worker generates on a vLLM server (WORKUP_VLLM_URL), whose adapters Workup can neither load nor hash. "
    "Added releases need workers that run the model themselves."
)
_VLLM_MISMATCH_MESSAGE = (
    "It names adapters of a vLLM server, and this worker was started with other adapters, or without vLLM."
)


class ForAnotherWorker(Exception):
    """This worker cannot load the job's release, and another may."""


class LoadedStages(NamedTuple):
    """A release's stages as loaded on an engine, with the hashes of their fingerprints."""

    stage_config: StageConfig
    info: EngineInfo
    prepare: Callable[[Generation], Sequence]
    engine_sha256_by_stage: dict[str, str]
    combined_sha256: str

    @classmethod
    def of(cls, stage_config: StageConfig, info: EngineInfo, prepare: Callable[[Generation], Sequence]) -> LoadedStages:
        by_stage = {stage: hash_structure(each) for stage, each in info.fingerprints.items()}
        return cls(stage_config, info, prepare, by_stage, hash_structure(by_stage))


class ReleaseLoader:
    def __init__(self, db: Database, generator: Generator, stage_config: StageConfig, worker: str) -> None:
        self._db, self._generator, self.worker = db, generator, worker
        self._own = LoadedStages.of(stage_config, generator.info, generator.prepare)
        self._host = host_releases(db.settings, stage_config, generator)
        self._bundle = (
            self._host.own_bundle()
            if self._host
            else ReleaseBundle(stage_config, None, read_chat_templates(stage_config))
        )
        self.own_sha256 = self._bundle.definition.sha256
        # An LRU cache of open releases, by hash.
        self._open: OrderedDict[str, tuple[OpenRelease, LoadedStages]] = OrderedDict()
        self._lock = threading.Lock()
        # Why each release failed to load, and when, by release id.
        self._load_errors: dict[int, tuple[str, float]] = {}

    def register(self, change: Callable[[Transaction, ReleaseDefinition], None]) -> None:
        """Stores the files of the worker's own stages, and then applies `change` to the release catalog."""
        with self._db.read() as tx:
            missing = blobs.missing(tx, self._bundle.definition.pieces)
        for piece in map(self._bundle.piece, missing):
            with self._db.write(durable=False) as tx:
                blobs.put(tx, piece)
        with self._db.write() as tx:
            change(tx, self._bundle.definition)

    @contextmanager
    def stages_for(self, job: JobRecord) -> Iterator[LoadedStages]:
        """Keeps the job's adapter in memory during the block. Raises `ForAnotherWorker` or `release_gone`."""
        if not (job.pin and job.release_id) or job.pin.sha256 == self.own_sha256:
            yield self._own_stages()
            return
        with ExitStack() as held:
            yield self._release_stages(job.release_id, job.pin, job.stage, held)

    def load(self, release_id: int, pin: ReleasePin) -> LoadVerdict:
        """Loads all of a release's adapters. They stay in memory afterwards as far as the memory budget allows."""
        try:
            with ExitStack() as held:
                loaded = self._own_stages() if pin.sha256 == self.own_sha256 else self._open_and_hold(pin, None, held)
        except WorkupError as error:
            return self._record_load_error(release_id, pin, error)
        self._load_errors.pop(release_id, None)
        return LoadVerdict(warnings=loaded.info.warnings, is_own=pin.sha256 == self.own_sha256)

    def record_verdict(self, release_id: int, verdict: LoadVerdict | None) -> None:
        with self._db.write() as tx:
            catalog.set_verdict(tx, release_id, self.worker, verdict)

    def trim(self) -> None:
        if self._host:
            self._host.adapter_cache.trim()

    def releases_to_skip(self) -> list[int]:
        """Returns the ids of the releases that this worker failed to load and that another worker may load."""
        return [
            each for each in self._load_errors.copy() if self._recent_load_error(each) and self._others_may_load(each)
        ]

    def should_retry(self, release_id: int) -> bool:
        """Whether the release failed to load, long enough ago to try again."""
        return release_id in self._load_errors and not self._recent_load_error(release_id)

    def _recent_load_error(self, release_id: int) -> str | None:
        """Returns why the release failed to load, or None once it is time to try again."""
        cause, when = self._load_errors.get(release_id, (None, 0))
        return cause if time.monotonic() - when < _RETRY_SECONDS else None

    def _own_stages(self) -> LoadedStages:
        if (own := self._own).info is not (info := self._generator.info):
            own = self._own = LoadedStages.of(own.stage_config, info, own.prepare)
        return own

    def _release_stages(self, release_id: int, pin: ReleasePin, stage: str, held: ExitStack) -> LoadedStages:
        if not (cause := self._recent_load_error(release_id)):
            try:
                loaded = self._open_and_hold(pin, stage, held)
            except WorkupError as error:
                self.record_verdict(release_id, verdict := self._record_load_error(release_id, pin, error))
                cause = verdict.error
            else:
                if self._load_errors.pop(release_id, None):
                    self.record_verdict(release_id, LoadVerdict())
                return loaded
        if self._others_may_load(release_id):
            raise ForAnotherWorker
        raise JobError("release_gone", f"No worker can load the release {pin.name}. {cause}")

    def _open_and_hold(self, pin: ReleasePin, stage: str | None, held: ExitStack) -> LoadedStages:
        """Opens a release, and holds one stage's adapter in memory. If `stage` is None, it holds all of them."""
        if not (found := self._open.get(pin.sha256)):
            with self._db.read() as tx:
                definition = catalog.definition(tx, pin)
            if definition.on_vllm or not self._host:
                return self._vllm_stages(definition)
            opened = self._host.open(definition, self._read_blob)
            found = opened, LoadedStages.of(opened.stage_config, opened.preparer.info, opened.prepare)
        with self._lock:
            self._open[pin.sha256] = found
            self._open.move_to_end(pin.sha256)
            while len(self._open) > _MAX_OPEN_RELEASES:
                self._open.popitem(last=False)
        opened, loaded = found
        held.enter_context(opened.holding(*([stage] if stage else opened.adapters)))
        return loaded

    def _vllm_stages(self, definition: ReleaseDefinition) -> LoadedStages:
        """On vLLM, an earlier stage file can still run if only its prompts, schemas or review rules differ."""
        if not definition.on_vllm:
            raise SetupError(_VLLM_CANNOT_LOAD_MESSAGE)
        if self._host or _models_of(definition) != _models_of(self._bundle.definition):
            raise SetupError(_VLLM_MISMATCH_MESSAGE)
        return self._own_stages()._replace(stage_config=definition.stage_config())

    def _read_blob(self, sha256: str) -> bytes:
        with self._db.read() as tx:
            if (piece := blobs.get(tx, sha256)) is None:
                raise SetupError("Its files are no longer stored. Add it again.")
            return piece

    def _record_load_error(self, release_id: int, pin: ReleasePin, error: WorkupError) -> LoadVerdict:
        if isinstance(error, DatabaseUnavailable):
            raise error
        log.warning("release_not_loaded", release=pin.name, cause=error.message)
        self._load_errors[release_id] = error.message, time.monotonic()
        return LoadVerdict(error=error.message)

    def _others_may_load(self, release_id: int) -> bool:
        """Whether a running worker has not yet failed to load the release. One that is still starting counts."""
        with self._db.read() as tx:
            unable = {worker for worker, found in catalog.verdicts(tx, release_id).items() if found.error}
            return any(each.name not in {self.worker, *unable} for each in workers.live(tx))


def _models_of(definition: ReleaseDefinition) -> object:
    stages = {name: (stage.adapter, stage.chat_template) for name, stage in definition.stages.items()}
    return stages, definition.chat_templates
