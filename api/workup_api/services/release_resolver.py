"""Resolves which release a request runs on, and which stages that release has."""

from functools import lru_cache

from flask import g

from workup.db import Database
from workup.releases import catalog
from workup.releases.catalog import Catalog
from workup.stages import StageConfig, initial_manifest
from workup.types import ReleasePin, WorkerManifest
from workup_api.services.fleet import Fleet

_MANIFEST_CACHE_SIZE = 64
_STAGE_CONFIG_CACHE_SIZE = 4
_STAGE_FILE_FIELDS = ("stages", "chain", "chains", "lists", "takes_cases", "example")


class ReleaseResolver:
    def __init__(self, db: Database, fleet: Fleet) -> None:
        self._db, self._fleet = db, fleet
        self._latest: Catalog | None = None
        self._stage_fields = lru_cache(_MANIFEST_CACHE_SIZE)(self._load_stage_fields)
        self.stage_config = lru_cache(_STAGE_CONFIG_CACHE_SIZE)(self._load_stage_config)

    def catalog(self) -> Catalog:
        """Read once for each request, so that all its jobs get the same release and none gets an outdated default."""
        if "catalog" not in g:
            with self._db.read() as tx:
                g.catalog = self._latest = catalog.read(tx, self._latest)
        found: Catalog = g.catalog
        return found

    def pin_for(self, name: str | None = None) -> ReleasePin | None:
        return self.catalog().pin(name)

    def inherited_pin(self, earlier: ReleasePin | None, name: str | None) -> ReleasePin | None:
        """For a replay or a resume: the earlier job's release, unless the caller names another."""
        return self.pin_for(name) if name else self.catalog().equivalent_to(earlier)

    def manifest(self, pin: ReleasePin | None) -> WorkerManifest:
        """The workers' manifest, with the release's stages in place of their own."""
        own = self._fleet.view().manifest
        return own.model_copy(update=self._stage_fields(pin)) if pin else own

    def known_manifest(self, pin: ReleasePin | None) -> WorkerManifest | None:
        """The manifest, or None if its stages are only a guess because no worker has been seen."""
        return self.manifest(pin) if pin or self._fleet.view().certain else None

    def _load_stage_config(self, pin: ReleasePin | None) -> StageConfig:
        """Until the first worker has registered a release, the stages come from this process's own settings."""
        if pin is None:
            return self._fleet.stage_config
        with self._db.read() as tx:
            return catalog.definition(tx, pin).stage_config()

    def _load_stage_fields(self, pin: ReleasePin) -> dict[str, object]:
        described = initial_manifest("", self._db.settings, self._load_stage_config(pin))
        return {name: getattr(described, name) for name in _STAGE_FILE_FIELDS}
