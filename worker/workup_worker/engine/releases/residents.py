"""Which releases' adapters are in memory. No torch.

An adapter is known by its hash, so releases share it. It stays while a job holds it. The others go, the least recently
used first, when they are beyond the budget. Those of the worker's own stage file never go, and do not count.
"""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from workup_worker.engine.types import Source

# However small they are, so that memory does not grow with the number of releases.
MOST_IDLE = 16
BetweenSteps = Callable[[Callable[[], bool]], None]


class Loader(Protocol):
    """Puts adapters into one kind of runner while it runs. They are by stage, and a refusal is a `SetupError`."""

    def check(self, adapters: dict[str, Source]) -> None:
        """Refuses what it can without reading a weight."""

    def load(self, adapters: dict[str, Source]) -> dict[str, int]:
        """Loads and tries all, or none. The runner then has each under its hash. Returns their bytes, by hash."""

    def unload(self, hashes: list[str]) -> None: ...


class Residents:
    def __init__(self, loader: Loader, own: dict[str, Source], budget_bytes: int) -> None:
        self._loader, self._budget = loader, budget_bytes
        self._own = {adapter.sha256: stage for stage, adapter in own.items()}
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._holders: Counter[str] = Counter()
        # A job whose adapter is in memory takes only the first, so it waits for no load.
        self._counting, self._loading = threading.Lock(), threading.RLock()

    @property
    def loaded(self) -> list[str]:
        return list(self._sizes)

    def key(self, adapter: Source) -> str:
        """What the runner knows it by."""
        return self._own.get(adapter.sha256, adapter.sha256)

    def check(self, adapters: dict[str, Source]) -> None:
        self._loader.check(self._foreign(adapters))

    @contextmanager
    def holding(self, adapters: dict[str, Source], fetch: Callable[[str], None]) -> Iterator[None]:
        """They are in the runner for the block. `fetch` puts a stage's adapter's files in its folder."""
        adapters = self._foreign(adapters)
        hashes = Counter(adapter.sha256 for adapter in adapters.values())
        with self._counting:
            self._holders += hashes
        try:
            if self._absent(adapters):
                self._load(adapters, fetch)
            yield
        finally:
            with self._counting:
                self._holders -= hashes
                for each in hashes.keys() & self._sizes.keys():
                    self._sizes.move_to_end(each)

    def trim(self) -> None:
        with self._loading:
            with self._counting:
                idle, leaving = [each for each in self._sizes if not self._holders[each]], []
                while idle and (len(idle) > MOST_IDLE or sum(self._sizes.values()) > self._budget):
                    leaving.append(idle.pop(0))
                    del self._sizes[leaving[-1]]
            if leaving:
                self._loader.unload(leaving)

    def _load(self, adapters: dict[str, Source], fetch: Callable[[str], None]) -> None:
        with self._loading:
            if absent := self._absent(adapters):
                for stage in absent:
                    fetch(stage)
                sizes = self._loader.load(absent)
                with self._counting:
                    self._sizes |= sizes
                self.trim()

    def _absent(self, adapters: dict[str, Source]) -> dict[str, Source]:
        return {stage: adapter for stage, adapter in adapters.items() if adapter.sha256 not in self._sizes}

    def _foreign(self, adapters: dict[str, Source]) -> dict[str, Source]:
        """Each once, however many stages have it."""
        stages = {adapter.sha256: stage for stage, adapter in adapters.items() if adapter.sha256 not in self._own}
        return {stage: adapters[stage] for stage in stages.values()}
