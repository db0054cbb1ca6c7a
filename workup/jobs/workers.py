"""The workers' manifests."""

import json

from workup.db import Transaction
from workup.types import Manifest


def publish(tx: Transaction, manifest: Manifest) -> None:
    """The worker counts as up for one lease from now, unless its load failed."""
    tx.run("DELETE FROM wu_workers WHERE name = :name OR until <= :now", name=manifest.name, now=tx.now)
    if manifest.status != "load_failed":
        slots, until = manifest.engine.slots if manifest.engine else 0, _until(tx)
        tx.insert("wu_workers", name=manifest.name, slots=slots, until=until, manifest=manifest)
    tx.set_setting("last_manifest", manifest)


def renew(tx: Transaction, name: str) -> bool:
    """False if it has been taken for gone."""
    return bool(tx.run("UPDATE wu_workers SET until = :until WHERE name = :name", until=_until(tx), name=name))


def withdraw(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM wu_workers WHERE name = :name", name=name)


def live(tx: Transaction) -> list[Manifest]:
    """The workers that are up, ready ones first."""
    stored = tx.column("SELECT manifest FROM wu_workers WHERE until > :now", now=tx.now)
    return sorted(map(Manifest.model_validate_json, stored), key=lambda each: (each.status != "ready", each.name))


def last(tx: Transaction) -> Manifest | None:
    """The last that was published, for when no worker is up."""
    found = tx.setting("last_manifest")
    return Manifest.model_validate_json(json.dumps(found)) if found else None


def _until(tx: Transaction) -> int:
    return tx.now + round(tx.settings.lease_seconds * 1000)
