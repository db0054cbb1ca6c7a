"""Delivers webhooks, at least once each. Every API process may run one: all that they know is in Redis."""

import asyncio
import random
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress

import httpx
import structlog

from workup.store import Database, Unavailable, outbox
from workup.store.outbox import Delivery
from workup_api.webhooks.payloads import body_of
from workup_api.webhooks.receivers import Receivers

log = structlog.get_logger()

# The waits between them are 1 s, 4 s, 16 s and so on, which makes about a day.
TRIES = 10
AT_ONCE = 4
_ANSWER_SECONDS = 15
_LEASE_SECONDS = 2 * _ANSWER_SECONDS
_LOOK_SECONDS = 0.5


class Courier:
    def __init__(self, db: Database, receivers: Receivers) -> None:
        self._db = db
        self._receivers = receivers

    def start(self) -> None:
        if self._receivers.addresses:
            # The system's authorities, among which a hospital has its own.
            self._tls = ssl.create_default_context()
            # Asynchronous, since only then can a whole exchange be timed, and not each read of it.
            threading.Thread(target=asyncio.run, args=(self._run(),), name="courier", daemon=True).start()

    async def _run(self) -> None:
        busy: dict[asyncio.Task[None], str] = {}
        while True:
            busy = {task: address for task, address in busy.items() if not task.done()}
            with suppress(Unavailable):
                for delivery in outbox.take(self._db, AT_ONCE, Counter(busy.values()), _LEASE_SECONDS):
                    busy[asyncio.create_task(self._deliver(delivery))] = delivery.address
            if busy:
                await asyncio.wait(busy, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(_LOOK_SECONDS)

    async def _deliver(self, delivery: Delivery) -> None:
        """If Redis is away, the lease lapses and it is tried again."""
        with suppress(Unavailable):
            body = body_of(self._db, delivery.item)
            answer = await self._post(delivery, body) if body else "not_found"
            # An address may hold a secret, so it stays out of the log.
            facts = {"about": delivery.item, "tries": delivery.tries, "answer": answer}
            if answer in range(200, 300):
                outbox.remove(self._db, delivery)
                log.info("webhook_delivered", **facts)
            elif answer == httpx.codes.GONE or delivery.tries >= TRIES:
                outbox.remove(self._db, delivery)
                log.error("webhook_given_up", **facts)
            else:
                outbox.put_off(self._db, delivery, 4 ** (delivery.tries - 1) * random.uniform(1, 1.1))
                log.warning("webhook_failed", **facts)

    async def _post(self, delivery: Delivery, body: bytes) -> int | str:
        """The receiver's status, or why there is none. Its body is never read."""
        if delivery.address not in self._receivers.addresses:
            # A try like any other, since a process with a newer list may take the next.
            return "not_listed"
        signed = self._receivers.signed_headers(delivery.item.replace(":", "_"), int(time.time()), body)
        headers = {**signed, "Content-Type": "application/json", "User-Agent": "Workup"}
        try:
            async with (
                asyncio.timeout(_ANSWER_SECONDS),
                httpx.AsyncClient(verify=self._tls, trust_env=False, follow_redirects=False, timeout=None) as client,
                client.stream("POST", delivery.address, content=body, headers=headers) as response,
            ):
                return response.status_code
        except Exception as error:
            return type(error).__name__
