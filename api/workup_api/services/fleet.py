"""What the workers have said about themselves, as of a moment ago."""

import time
from dataclasses import dataclass

from workup.db import Database
from workup.errors import WorkupError
from workup.jobs import workers
from workup.releases import catalog
from workup.stages import describe, load_lineup
from workup.types import Manifest

_FRESH_SECONDS = 0.5


@dataclass(frozen=True)
class View:
    live: list[Manifest]
    # A ready worker's, else any live one's, else the last one's, else what this process's own settings say.
    manifest: Manifest
    # False if that is only the example's, because this process has no model set and no worker has been seen.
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
        self.lineup = load_lineup(db.settings)
        self.own = describe("", db.settings, self.lineup)
        self._view: View | None = None

    def view(self, fresh: bool = False) -> View:
        view = self._view
        if fresh or view is None or time.monotonic() - view.taken > _FRESH_SECONDS:
            with self._db.read() as tx:
                live = workers.live(tx)
                told = live[0] if live else workers.last(tx)
            view = self._view = View(live, told or self.own, bool(told) or not self.own.example, time.monotonic())
        return view

    def require_worker(self) -> Manifest:
        """For a synchronous request, which would otherwise wait in vain."""
        if not (view := self.view()).ready and not (view := self.view(fresh=True)).ready:
            raise WorkupError("no_worker", "No worker has its model loaded. /health says more.")
        return view.manifest

    def started_with(self, worker: Manifest) -> list[str]:
        """The releases that the worker's `engine` describes. Of any other, only a receipt tells."""
        with self._db.read() as tx:
            return catalog.started_with(tx, worker.name)

    def default_problem(self, view: View) -> str | None:
        """Why new jobs would fail, if workers are ready and none of them can load the default release."""
        with self._db.read() as tx:
            known = catalog.read(tx)
            found = catalog.verdicts(tx, known.find(known.default).id) if known.default else {}
        causes = [found.get(each.name, catalog.Verdict()).error for each in view.live if each.status == "ready"]
        if not (causes and all(causes)):
            return None
        own = self.started_with(view.manifest)
        other = f"run `workup release use {own[0]}` for their own stage file" if own else "use another release"
        remedy = f"Start the workers with its base model, or {other}."
        return f"No worker can load the default release {known.default}. {causes[0]} {remedy}"
