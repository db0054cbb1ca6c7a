"""Delivers webhooks and notes at least once. Their state is in the database, so every API process can do this."""

import asyncio
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress

import httpx
import structlog

from workup.db import Database, DatabaseUnavailable
from workup.jobs import outbox
from workup.jobs.outbox import MAX_ATTEMPTS, Delivery
from workup_api.fhir.sender import NoteSender
from workup_api.webhooks.receivers import WebhookReceivers

log = structlog.get_logger()

MAX_CONCURRENT_PER_ADDRESS = 4
_RESPONSE_TIMEOUT_SECONDS = 15
_LEASE_SECONDS = 2 * _RESPONSE_TIMEOUT_SECONDS
_POLL_SECONDS = 0.5


class OutboxSender:
    def __init__(self, db: Database, receivers: WebhookReceivers, notes: NoteSender | None) -> None:
        self._db = db
        self._receivers = receivers
        self._notes = notes

    def start(self) -> None:
        if self._receivers.addresses or self._notes:
            # The system's certificate authorities, which may include a hospital's own.
            self._tls = ssl.create_default_context()
            # It uses asyncio, because that can time out a whole request and not only each read.
            threading.Thread(target=asyncio.run, args=(self._run(),), name="outbox-sender", daemon=True).start()

    async def _run(self) -> None:
        busy: dict[asyncio.Task[None], str] = {}
        while True:
            busy = {task: address for task, address in busy.items() if not task.done()}
            with suppress(DatabaseUnavailable):
                for delivery in await asyncio.to_thread(self._claim_due, Counter(busy.values())):
                    busy[asyncio.create_task(self._deliver(delivery))] = delivery.address
            if busy:
                await asyncio.wait(busy, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(_POLL_SECONDS)

    def _claim_due(self, busy: Counter[str]) -> list[Delivery]:
        with self._db.read() as tx:
            due = [address for address in outbox.addresses_due(tx) if self._notes or address != outbox.FHIR_ADDRESS]
        most = {address: MAX_CONCURRENT_PER_ADDRESS - busy[address] for address in due}
        if not any(most.values()):
            return []
        with self._db.write(durable=False) as tx:
            return outbox.claim_due(tx, most, _LEASE_SECONDS)

    async def _deliver(self, delivery: Delivery) -> None:
        """If the database is unavailable, the lease expires and the delivery is retried."""
        if self._notes and delivery.address == outbox.FHIR_ADDRESS:
            return await self._notes.deliver(delivery)
        answer = await self._post(delivery)
        with suppress(DatabaseUnavailable):
            await asyncio.to_thread(self._record_outcome, delivery, answer)

    def _record_outcome(self, delivery: Delivery, answer: int | str) -> None:
        is_delivered = answer in range(200, 300)
        is_last = is_delivered or answer == httpx.codes.GONE or delivery.tries >= MAX_ATTEMPTS
        with self._db.write(durable=False) as tx:
            if is_last:
                outbox.remove(tx, delivery)
            else:
                outbox.postpone(tx, delivery, outbox.backoff_seconds(delivery.tries))
        # An address may hold a secret, so it stays out of the log.
        facts = {"about": delivery.about, "tries": delivery.tries, "answer": answer}
        if is_delivered:
            log.info("webhook_delivered", **facts)
        elif is_last:
            log.error("webhook_given_up", **facts)
        else:
            log.warning("webhook_failed", **facts)

    async def _post(self, delivery: Delivery) -> int | str:
        """Returns the response's status, or the reason why there is none. The response's body is never read."""
        if delivery.address not in self._receivers.addresses:
            # This counts as a failed attempt, because a process with a newer list may make the next one.
            return "not_listed"
        body = delivery.body.encode()
        signed = self._receivers.signed_headers(delivery.id, int(time.time()), body)
        headers = {**signed, "Content-Type": "application/json", "User-Agent": "Workup"}
        try:
            async with (
                asyncio.timeout(_RESPONSE_TIMEOUT_SECONDS),
                httpx.AsyncClient(verify=self._tls, trust_env=False, follow_redirects=False, timeout=None) as client,
                client.stream("POST", delivery.address, content=body, headers=headers) as response,
            ):
                return response.status_code
        except Exception as error:
            return type(error).__name__
