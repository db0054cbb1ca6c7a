"""Removes the old store once the database has all of it. Each step is safe to repeat."""

import json
import time
from typing import Any

import redis

from workup.broker import messages
from workup.db import Transaction
from workup.lifecycle import erasure
from workup.maintenance.importer import logs, old_archive, old_redis_keys, redis_files

_PAGE = 1_000
_FREE_MEMORY_TIMEOUT_SECONDS = 5


def remove_old_store(tx: Transaction, client: Any, with_file: bool) -> None:
    """`with_file` says that the archive was a separate file in the data folder."""
    delete_keys(client)
    _delete_messages(tx, client)
    _wait_for_free_memory(client)
    redis_files.rewrite(client)
    if not tx.settings.redis_url:
        # The private Redis reads no snapshot. One is there only if it was copied in.
        (tx.settings.private_redis_folder / "dump.rdb").unlink(missing_ok=True)
    if with_file and (path := old_archive.separate_file(tx.db)):
        old_archive.delete_file(path)
    old_archive.drop_tables(tx)
    erasure.request_scrub(tx)


def delete_keys(client: Any) -> None:
    # Delete these first, in one command, so that the keys left by an interruption are never mistaken for a store.
    client.unlink(*old_redis_keys.SIGNS_OF_DATA)
    for batch in logs.batches(client.scan_iter(f"{old_redis_keys.ALL}*", _PAGE)):
        if old := [key for key in batch if key.split(":")[1] in old_redis_keys.KEY_FAMILIES]:
            client.unlink(*old)


def _wait_for_free_memory(client: Any) -> None:
    """Redis frees memory in the background, so one that was full may refuse writes for a moment longer."""
    end = time.monotonic() + _FREE_MEMORY_TIMEOUT_SECONDS
    while time.monotonic() < end:
        try:
            client.set("workup:room", 1, px=1)
            return
        except redis.OutOfMemoryError:
            time.sleep(0.05)


def _delete_messages(tx: Transaction, client: Any) -> None:
    """Deletes the old messages of ordinary jobs and work-ups.

    A work-up's message names later jobs that no longer run, and every queued job gets a new message anyway. Canvas
    messages stay, because one may not have been saved yet, and so do the messages of users' own tasks.
    """

    def is_outdated(message: str) -> bool:
        ids = list(messages.jobs_in([message.encode()]))
        return not tx.value("SELECT 1 FROM wu_jobs WHERE id IN :ids AND on_canvas", ids=ids)

    for key in messages.QUEUE_KEYS:
        kept = 0
        while page := client.lrange(key, kept, kept + _PAGE - 1):
            outdated = list(filter(is_outdated, page))
            for message in outdated:
                client.lrem(key, 1, message)
            kept += len(page) - len(outdated)
    # Celery keeps here what a worker has taken and not acknowledged, with its exchange and its routing key.
    for tag, taken in client.hscan_iter("unacked"):
        if json.loads(taken)[-1] == messages.QUEUE and is_outdated(taken):
            client.pipeline(transaction=False).hdel("unacked", tag).zrem("unacked_index", tag).execute()
