"""One try to bring the FHIR server up to date with a work-up. `workflows.deliveries` has the rules."""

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
from workup_api.fhir.server import FhirServer

log = structlog.get_logger()

# The reader that the access log names. No key can have this name.
_READER = "(FHIR server)"


class NoteSender:
    def __init__(self, db: Database, access_log: AccessLog) -> None:
        self._db, self._access_log, self._server = db, access_log, FhirServer(db.settings)

    async def deliver(self, taken: Delivery) -> None:
        """If the database is unavailable, the lease lapses and it is tried again."""
        with suppress(Unavailable):
            if begun := await asyncio.to_thread(self._begin, taken):
                await asyncio.to_thread(self._finish, begun[0], await self._send(*begun))

    def _begin(self, taken: Delivery) -> tuple[Try, bool] | None:
        with self._db.write() as tx:
            this = deliveries.begin(tx, taken)
            return (this, deliveries.is_restored(tx, this.workup)) if this else None

    async def _send(self, this: Try, is_restored: bool) -> Failure | None:
        is_posted = False
        try:
            async with asyncio.timeout(deliveries.TRY_SECONDS):
                authorization = await self._server.authorization()
                on_server = await self._server.documents_of(this.workup.id, authorization) if is_restored else []
                # Last, so that an erasure or a rejection during those calls still stops the post.
                bundle = await asyncio.to_thread(self._bundle, this, on_server)
                is_posted = True
                await self._server.post(bundle, authorization)
        except Failure as failure:
            return failure
        except TimeoutError:
            return Failure("no_answer" if is_posted else "unreachable", may_be_stored=is_posted)
        except Exception:
            log.exception("note_not_prepared", workup=this.workup.id)
            return Failure("bad_response" if is_posted else "internal_error", may_be_stored=is_posted)
        return None

    def _bundle(self, this: Try, on_server: list[Json]) -> Json:
        workup, documents = this.workup, this.began.documents
        sent = [each for each in workup.signed_notes if each.id in documents]
        entries = []
        with self._db.read() as tx:
            if sent and deliveries.is_still_wanted(tx, this):
                # The one before is always included, so that the latest can refer to it.
                others = [each for each in sent[:-1] if documents[each.id] or each is sent[-2]]
                entries = fhir.bundle(tx, workup, sent[-1], others)["entry"]
        if entries:
            self._access_log.note_read(_READER, "delivery", sent[-1].jobs)
        with self._db.read() as tx:
            if not deliveries.is_still_wanted(tx, this):
                # The change that stopped it decides what happens next, whatever the code.
                raise Failure("internal_error")
        if not (entries := restored.reconcile(entries, on_server, workup.status == "rejected")):
            raise Failure("rejected")
        return fhir.transaction(entries)

    def _finish(self, this: Try, failure: Failure | None) -> None:
        with self._db.write() as tx:
            state = deliveries.finish(tx, this, failure)
        facts = {"workup": this.workup.id, "tries": this.began.tries}
        if not failure:
            log.info("note_delivered", **facts)
        elif state == "failed":
            log.error("note_delivery_given_up", **facts, code=failure.code, answer=failure.http_status)
        elif state == "pending":
            log.warning("note_delivery_failed", **facts, code=failure.code, answer=failure.http_status)
