"""What the workers have said about themselves, as of a moment ago."""

import time
from dataclasses import dataclass

from workup.errors import WorkupError
from workup.stages import describe, load_lineup
from workup.store import Database, workers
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


class Fleet:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.lineup = load_lineup(db.settings)
        self.own = describe("", db.settings, self.lineup)
        self._view: View | None = None

    def view(self, fresh: bool = False) -> View:
        view = self._view
        if fresh or view is None or time.monotonic() - view.taken > _FRESH_SECONDS:
            live = workers.live(self._db)
            told = live[0] if live else workers.last(self._db)
            view = self._view = View(live, told or self.own, bool(told) or not self.own.example, time.monotonic())
        return view

    def require_worker(self) -> Manifest:
        """For a synchronous request, which would otherwise wait in vain."""
        if not (view := self.view()).ready and not (view := self.view(fresh=True)).ready:
            raise WorkupError("no_worker", "No worker has its model loaded. /health says more.")
        return view.manifest
