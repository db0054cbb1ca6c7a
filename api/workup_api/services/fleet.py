"""A briefly cached view of the workers' manifests."""

import time
from dataclasses import dataclass

from workup.db import Database
from workup.errors import WorkupError
from workup.jobs import workers
from workup.releases import catalog
from workup.stages import initial_manifest, load_stage_config
from workup.types import WorkerManifest

_CACHE_SECONDS = 0.5


@dataclass(frozen=True)
class FleetView:
    live: list[WorkerManifest]
    # From a ready worker, or else any live worker, or else the last one seen, or else this process's own settings.
    manifest: WorkerManifest
    # False if the manifest is only the example's, because this process has no model set and has seen no worker.
    certain: bool
    taken: float

    @property
    def ready(self) -> bool:
        return any(worker.status == "ready" for worker in self.live)

    @property
    def slots(self) -> int:
        return sum(worker.engine.slots for worker in self.live if worker.engine)


class Fleet:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.stage_config = load_stage_config(db.settings)
        self.own_manifest = initial_manifest("", db.settings, self.stage_config)
        self._view: FleetView | None = None

    def view(self, fresh: bool = False) -> FleetView:
        view = self._view
        if fresh or view is None or time.monotonic() - view.taken > _CACHE_SECONDS:
            with self._db.read() as tx:
                live = workers.live(tx)
                reported = live[0] if live else workers.last_manifest(tx)
            view = self._view = FleetView(
                live, reported or self.own_manifest, bool(reported) or not self.own_manifest.example, time.monotonic()
            )
        return view

    def require_worker(self) -> WorkerManifest:
        """Raises if no worker is ready, so that a synchronous request fails at once instead of timing out."""
        if not (view := self.view()).ready and not (view := self.view(fresh=True)).ready:
            raise WorkupError("no_worker", "No worker has its model loaded. Start one, or see /health for the cause.")
        return view.manifest

    def started_with(self, worker: WorkerManifest) -> list[str]:
        """The releases that the worker's `engine` describes. For any other release, only a receipt has the details."""
        with self._db.read() as tx:
            return catalog.started_with(tx, worker.name)

    def default_problem(self, view: FleetView) -> str | None:
        """Why new jobs would fail, if workers are ready and none of them can load the default release."""
        with self._db.read() as tx:
            known = catalog.read(tx)
            found = catalog.verdicts(tx, known.find(known.default).id) if known.default else {}
        causes = [found.get(each.name, catalog.LoadVerdict()).error for each in view.live if each.status == "ready"]
        if not (causes and all(causes)):
            return None
        own = self.started_with(view.manifest)
        other = f"run `workup release use {own[0]}` for their own stage file" if own else "use another release"
        remedy = f"Start the workers with its base model, or {other}."
        return f"No worker can load the default release {known.default}. {causes[0]} {remedy}"
