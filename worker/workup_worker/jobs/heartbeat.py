"""Keeps a worker's manifest in the database for as long as the worker lives."""

import threading
from contextlib import suppress
from typing import Any

from workup.db import Database, DatabaseUnavailable
from workup.jobs import workers
from workup.types import WorkerManifest


class Heartbeat:
    def __init__(self, db: Database, manifest: WorkerManifest) -> None:
        self._db = db
        self.manifest = manifest
        self._is_published = False
        self._stopped = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self) -> "Heartbeat":
        self.update()
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock, suppress(DatabaseUnavailable):
            self._stopped.set()
            with self._db.write(durable=False) as tx:
                workers.deregister(tx, self.manifest.name)

    def update(self, **changes: Any) -> None:
        with self._lock, suppress(DatabaseUnavailable):
            self.manifest = self.manifest.model_copy(update=changes)
            self._is_published &= not changes
            if not self._stopped.is_set():
                with self._db.write(durable=False) as tx:
                    if not (self._is_published and workers.renew(tx, self.manifest.name)):
                        workers.publish(tx, self.manifest)
                self._is_published = True

    def _beat(self) -> None:
        while not self._stopped.wait(self._db.settings.lease_seconds / 4):
            self.update()
