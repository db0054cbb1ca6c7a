"""Which release a request runs on, and what stages that has."""

from functools import lru_cache

from flask import g

from workup.db import Database
from workup.releases import catalog
from workup.releases.catalog import Catalog
from workup.stages import Lineup, describe
from workup.types import Manifest, Pin
from workup_api.services.fleet import Fleet

_DESCRIBED = 64
_WITH_LISTS = 4
_OF_THE_STAGE_FILE = ("stages", "chain", "chains", "lists", "takes_cases", "example")


class Pins:
    def __init__(self, db: Database, fleet: Fleet) -> None:
        self._db, self._fleet = db, fleet
        self._latest: Catalog | None = None
        self._described = lru_cache(_DESCRIBED)(self._describe)
        self.lineup = lru_cache(_WITH_LISTS)(self._lineup)

    def catalog(self) -> Catalog:
        """Read once for each request. So all its jobs get one release, and none gets a default that had been left."""
        if "catalog" not in g:
            with self._db.read() as tx:
                g.catalog = self._latest = catalog.read(tx, self._latest)
        found: Catalog = g.catalog
        return found

    def named(self, name: str | None = None) -> Pin | None:
        return self.catalog().pin(name)

    def following(self, earlier: Pin | None, name: str | None) -> Pin | None:
        """For a replay or a resume: the earlier job's release, unless the caller names another."""
        return self.named(name) if name else self.catalog().same_as(earlier)

    def manifest(self, pin: Pin | None) -> Manifest:
        """The workers' own, with the release's stages in place of theirs."""
        own = self._fleet.view().manifest
        return own.model_copy(update=self._described(pin)) if pin else own

    def certain(self, pin: Pin | None) -> Manifest | None:
        """None if the stages are only a guess."""
        return self.manifest(pin) if pin or self._fleet.view().certain else None

    def _lineup(self, pin: Pin | None) -> Lineup:
        """Until a first worker has registered a release, that of this process's own settings."""
        if pin is None:
            return self._fleet.lineup
        with self._db.read() as tx:
            return catalog.definition(tx, pin).lineup()

    def _describe(self, pin: Pin) -> dict[str, object]:
        described = describe("", self._db.settings, self._lineup(pin))
        return {name: getattr(described, name) for name in _OF_THE_STAGE_FILE}
