"""The registry of running workers, each with its manifest."""

import json

from workup.db import Transaction
from workup.types import WorkerManifest


def publish(tx: Transaction, manifest: WorkerManifest) -> None:
    """Stores a worker's manifest. The worker then counts as running for one lease, unless its model failed to load."""
    tx.run("DELETE FROM wu_workers WHERE name = :name OR until <= :now", name=manifest.name, now=tx.now)
    if manifest.status != "load_failed":
        slots, until = manifest.engine.slots if manifest.engine else 0, _registration_expiry(tx)
        tx.insert("wu_workers", name=manifest.name, slots=slots, until=until, manifest=manifest)
    tx.set_setting("last_manifest", manifest)


def renew(tx: Transaction, name: str) -> bool:
    """Extends a worker's registration. Returns False if it had expired and was removed."""
    return bool(
        tx.run("UPDATE wu_workers SET until = :until WHERE name = :name", until=_registration_expiry(tx), name=name)
    )


def deregister(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM wu_workers WHERE name = :name", name=name)


def live(tx: Transaction) -> list[WorkerManifest]:
    """Returns the manifests of the running workers, ready ones first."""
    stored = tx.column("SELECT manifest FROM wu_workers WHERE until > :now", now=tx.now)
    return sorted(map(WorkerManifest.model_validate_json, stored), key=lambda each: (each.status != "ready", each.name))


def last_manifest(tx: Transaction) -> WorkerManifest | None:
    """Returns the manifest that was published last, for use when no worker is running."""
    found = tx.setting("last_manifest")
    return WorkerManifest.model_validate_json(json.dumps(found)) if found else None


def _registration_expiry(tx: Transaction) -> int:
    return tx.now + round(tx.settings.lease_seconds * 1000)
