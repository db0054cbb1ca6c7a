"""One attempt to send a work-up's note to the FHIR server. The rules are in `workflows.deliveries`."""

import asyncio
from contextlib import suppress

import structlog

from workup.audit.access import AccessLog
from workup.db import Database, DatabaseUnavailable
from workup.jobs.outbox import Delivery
from workup.notes import fhir, reconciliation
from workup.notes.fhir import Json
from workup.workflows import deliveries
from workup.workflows.deliveries import DeliveryAttempt, DeliveryFailure
from workup_api.fhir.client import FhirClient

log = structlog.get_logger()

# The reader that the access log names. No key can have this name.
_READER = "(FHIR server)"


class NoteSender:
    def __init__(self, db: Database, access_log: AccessLog) -> None:
        self._db, self._access_log, self._client = db, access_log, FhirClient(db.settings)

    async def deliver(self, delivery: Delivery) -> None:
        """If the database is unavailable, the lease expires and the delivery is retried."""
        with suppress(DatabaseUnavailable):
            if begun := await asyncio.to_thread(self._begin, delivery):
                await asyncio.to_thread(self._finish, begun[0], await self._send(*begun))

    def _begin(self, delivery: Delivery) -> tuple[DeliveryAttempt, bool] | None:
        with self._db.write() as tx:
            attempt = deliveries.begin_attempt(tx, delivery)
            return (attempt, deliveries.is_restored(tx, attempt.workup)) if attempt else None

    async def _send(self, attempt: DeliveryAttempt, is_restored: bool) -> DeliveryFailure | None:
        is_posted = False
        try:
            async with asyncio.timeout(deliveries.ATTEMPT_TIMEOUT_SECONDS):
                authorization = await self._client.authorization()
                on_server = await self._client.documents_of(attempt.workup.id, authorization) if is_restored else []
                # The Bundle is built last, so that an erasure or a rejection during the calls above still stops the
                # post.
                bundle = await asyncio.to_thread(self._bundle, attempt, on_server)
                is_posted = True
                await self._client.post(bundle, authorization)
        except DeliveryFailure as failure:
            return failure
        except TimeoutError:
            return DeliveryFailure("no_answer" if is_posted else "unreachable", may_be_stored=is_posted)
        except Exception:
            log.exception("note_not_prepared", workup=attempt.workup.id)
            return DeliveryFailure("bad_response" if is_posted else "internal_error", may_be_stored=is_posted)
        return None

    def _bundle(self, attempt: DeliveryAttempt, on_server: list[Json]) -> Json:
        workup, documents = attempt.workup, attempt.delivery_at_start.documents
        sent = [each for each in workup.signed_notes if each.id in documents]
        entries = []
        with self._db.read() as tx:
            if sent and deliveries.is_still_wanted(tx, attempt):
                # The previous note is always included, so that the latest one can refer to it.
                others = [each for each in sent[:-1] if documents[each.id] or each is sent[-2]]
                entries = fhir.bundle(tx, workup, sent[-1], others)["entry"]
        if entries:
            self._access_log.record_read(_READER, "delivery", sent[-1].jobs)
        with self._db.read() as tx:
            if not deliveries.is_still_wanted(tx, attempt):
                # An erasure or another change stopped this attempt and decides what follows, so the code is unused.
                raise DeliveryFailure("internal_error")
        if not (entries := reconciliation.reconcile(entries, on_server, workup.status == "rejected")):
            raise DeliveryFailure("rejected")
        return fhir.transaction(entries)

    def _finish(self, attempt: DeliveryAttempt, failure: DeliveryFailure | None) -> None:
        with self._db.write() as tx:
            state = deliveries.finish_attempt(tx, attempt, failure)
        facts = {"workup": attempt.workup.id, "tries": attempt.delivery_at_start.tries}
        if not failure:
            log.info("note_delivered", **facts)
        elif state == "failed":
            log.error("note_delivery_given_up", **facts, code=failure.code, answer=failure.http_status)
        elif state == "pending":
            log.warning("note_delivery_failed", **facts, code=failure.code, answer=failure.http_status)
