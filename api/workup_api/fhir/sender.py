"""One attempt to send a work-up's note to the FHIR server. The rules are in `workflows.deliveries`."""

import asyncio
from contextlib import suppress

import structlog

from workup.audit.access import AccessLog
from workup.db import Database, Unavailable
from workup.jobs.outbox import Delivery
from workup.notes import fhir, restored
from workup.notes.fhir import Json
from workup.workflows import deliveries
from workup.workflows.deliveries import Failure, Try
from workup_api.fhir.client import FhirClient

log = structlog.get_logger()

# The reader that the access log names. No key can have this name.
_READER = "(FHIR server)"


class NoteSender:
    def __init__(self, db: Database, access_log: AccessLog) -> None:
        self._db, self._access_log, self._client = db, access_log, FhirClient(db.settings)

    async def deliver(self, delivery: Delivery) -> None:
        """If the database is unavailable, the lease expires and the delivery is retried."""
        with suppress(Unavailable):
            if begun := await asyncio.to_thread(self._begin, delivery):
                await asyncio.to_thread(self._finish, begun[0], await self._send(*begun))

    def _begin(self, delivery: Delivery) -> tuple[Try, bool] | None:
        with self._db.write() as tx:
            attempt = deliveries.begin(tx, delivery)
            return (attempt, deliveries.is_restored(tx, attempt.workup)) if attempt else None

    async def _send(self, attempt: Try, is_restored: bool) -> Failure | None:
        is_posted = False
        try:
            async with asyncio.timeout(deliveries.TRY_SECONDS):
                authorization = await self._client.authorization()
                on_server = await self._client.documents_of(attempt.workup.id, authorization) if is_restored else []
                # The Bundle is built last, so that an erasure or a rejection during the calls above still stops the
                # post.
                bundle = await asyncio.to_thread(self._bundle, attempt, on_server)
                is_posted = True
                await self._client.post(bundle, authorization)
        except Failure as failure:
            return failure
        except TimeoutError:
            return Failure("no_answer" if is_posted else "unreachable", may_be_stored=is_posted)
        except Exception:
            log.exception("note_not_prepared", workup=attempt.workup.id)
            return Failure("bad_response" if is_posted else "internal_error", may_be_stored=is_posted)
        return None

    def _bundle(self, attempt: Try, on_server: list[Json]) -> Json:
        workup, documents = attempt.workup, attempt.began.documents
        sent = [each for each in workup.signed_notes if each.id in documents]
        entries = []
        with self._db.read() as tx:
            if sent and deliveries.is_still_wanted(tx, attempt):
                # The previous note is always included, so that the latest one can refer to it.
                others = [each for each in sent[:-1] if documents[each.id] or each is sent[-2]]
                entries = fhir.bundle(tx, workup, sent[-1], others)["entry"]
        if entries:
            self._access_log.note_read(_READER, "delivery", sent[-1].jobs)
        with self._db.read() as tx:
            if not deliveries.is_still_wanted(tx, attempt):
                # An erasure or another change stopped this attempt and decides what follows, so the code is unused.
                raise Failure("internal_error")
        if not (entries := restored.reconcile(entries, on_server, workup.status == "rejected")):
            raise Failure("rejected")
        return fhir.transaction(entries)

    def _finish(self, attempt: Try, failure: Failure | None) -> None:
        with self._db.write() as tx:
            state = deliveries.finish(tx, attempt, failure)
        facts = {"workup": attempt.workup.id, "tries": attempt.began.tries}
        if not failure:
            log.info("note_delivered", **facts)
        elif state == "failed":
            log.error("note_delivery_given_up", **facts, code=failure.code, answer=failure.http_status)
        elif state == "pending":
            log.warning("note_delivery_failed", **facts, code=failure.code, answer=failure.http_status)
