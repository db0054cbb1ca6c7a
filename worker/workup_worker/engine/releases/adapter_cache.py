"""An LRU cache of the releases' adapters in the runner's memory. This module does not import torch.

An adapter is identified by its hash, so releases share it. It stays in memory while a job uses it. The others are
evicted, the least recently used first, when they exceed the budget. The adapters of the worker's own stage file are
never evicted, and do not count against the budget.
"""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from workup_worker.engine.types import ModelSource

# The most unused adapters to keep, however small, so that memory does not grow with the number of releases.
MAX_IDLE_ADAPTERS = 16
BetweenSteps = Callable[[Callable[[], bool]], None]


class AdapterLoader(Protocol):
    """Loads adapters into one kind of runner while it runs. Adapters are given by stage. Raises SetupError."""

    def check(self, adapters: dict[str, ModelSource]) -> None:
        """Makes the checks that need no weights."""

    def load(self, adapters: dict[str, ModelSource]) -> dict[str, int]:
        """Loads and tests all of the adapters or none.

        The runner knows each by its hash. Returns their sizes by hash.
        """

    def unload(self, hashes: list[str]) -> None: ...


class AdapterCache:
    def __init__(self, loader: AdapterLoader, own: dict[str, ModelSource], budget_bytes: int) -> None:
        self._loader, self._budget = loader, budget_bytes
        self._own = {adapter.sha256: stage for stage, adapter in own.items()}
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._ref_counts: Counter[str] = Counter()
        # A job whose adapter is already in memory takes only the first lock, so it never waits for a load.
        self._state_lock, self._load_lock = threading.Lock(), threading.RLock()

    @property
    def loaded(self) -> list[str]:
        return list(self._sizes)

    def key(self, adapter: ModelSource) -> str:
        """Returns the name by which the runner knows the adapter."""
        return self._own.get(adapter.sha256, adapter.sha256)

    def check(self, adapters: dict[str, ModelSource]) -> None:
        self._loader.check(self._not_own(adapters))

    @contextmanager
    def holding(self, adapters: dict[str, ModelSource], fetch: Callable[[str], None]) -> Iterator[None]:
        """Keeps the adapters loaded during the `with` block. `fetch` writes a stage's adapter files to their folder."""
        adapters = self._not_own(adapters)
        hashes = Counter(adapter.sha256 for adapter in adapters.values())
        with self._state_lock:
            self._ref_counts += hashes
        try:
            if self._not_loaded(adapters):
                self._load(adapters, fetch)
            yield
        finally:
            with self._state_lock:
                self._ref_counts -= hashes
                for each in hashes.keys() & self._sizes.keys():
                    self._sizes.move_to_end(each)

    def trim(self) -> None:
        with self._load_lock:
            with self._state_lock:
                idle, evicted = [each for each in self._sizes if not self._ref_counts[each]], []
                while idle and (len(idle) > MAX_IDLE_ADAPTERS or sum(self._sizes.values()) > self._budget):
                    evicted.append(idle.pop(0))
                    del self._sizes[evicted[-1]]
            if evicted:
                self._loader.unload(evicted)

    def _load(self, adapters: dict[str, ModelSource], fetch: Callable[[str], None]) -> None:
        with self._load_lock:
            if absent := self._not_loaded(adapters):
                for stage in absent:
                    fetch(stage)
                sizes = self._loader.load(absent)
                with self._state_lock:
                    self._sizes |= sizes
                self.trim()

    def _not_loaded(self, adapters: dict[str, ModelSource]) -> dict[str, ModelSource]:
        return {stage: adapter for stage, adapter in adapters.items() if adapter.sha256 not in self._sizes}

    def _not_own(self, adapters: dict[str, ModelSource]) -> dict[str, ModelSource]:
        """Returns the adapters that the worker did not start with, each once however many stages use it."""
        stages = {adapter.sha256: stage for stage, adapter in adapters.items() if adapter.sha256 not in self._own}
        return {stage: adapters[stage] for stage in stages.values()}
