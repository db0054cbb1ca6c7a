"""The long-lived objects of one API process. Routes reach them through `service()`."""

from flask import current_app

from workup.audit.access import AccessLog
from workup.broker import Broker
from workup.broker.dispatch import Dispatcher
from workup.broker.reconciler import Reconciler
from workup.db import Database
from workup.maintenance.background import BackgroundMaintenance
from workup.maintenance.capacity import Capacity
from workup_api.auth import Authenticator
from workup_api.fhir.sender import NoteSender
from workup_api.services.fleet import Fleet
from workup_api.services.release_resolver import ReleaseResolver
from workup_api.services.signer import Signer
from workup_api.services.waiters import Waiters
from workup_api.webhooks.outbox_sender import OutboxSender
from workup_api.webhooks.receivers import WebhookReceivers


class Service:
    def __init__(self, db: Database, broker: Broker) -> None:
        """Raises `SetupError` for a mistake in the settings. Starts no thread, so it is safe before a fork."""
        self.db, self.broker = db, broker
        self.settings = db.settings
        self.dispatcher = Dispatcher(db, broker)
        self.capacity = Capacity(db, broker)
        self.fleet = Fleet(db)
        self.release_resolver = ReleaseResolver(db, self.fleet)
        self.signer, self.access_signer = Signer(db), Signer(db, "access_head")
        self.access_log = AccessLog(db)
        self.authenticator = Authenticator(db, self.access_log)
        self.waiters = Waiters(broker)
        self.receivers = WebhookReceivers(db.settings)
        self.notes = NoteSender(db, self.access_log) if db.settings.fhir_url else None

    def start(self) -> "Service":
        self.waiters.start()
        OutboxSender(self.db, self.receivers, self.notes).start()
        # The API runs a reconciler too, so that deadlines expire and lost jobs are requeued while no worker is up.
        Reconciler(self.db, self.broker).start()
        BackgroundMaintenance(self.db, self.access_log).start(self.signer.sign_backlog, self.access_signer.sign_backlog)
        return self


def service() -> Service:
    found: Service = current_app.extensions["workup"]
    return found
