"""A running job's text so far, as a Redis list of chunks that are encrypted under the job's data key.

Each lease has its own list, and readers follow the current lease. So text from a worker that has lost the job is
ignored.
"""

from contextlib import suppress
from dataclasses import dataclass

from workup.broker.connection import Broker
from workup.db import keys
from workup.jobs.records import CHANGES_CHANNEL, JobRecord

# Prefixed to the id in a notification when only the job's text has grown.
TEXT_TOPIC_PREFIX = "text:"
# A reader must decrypt every chunk, so after this many the text is stored again as one chunk.
_MAX_CHUNKS = 64
_TTL_SECONDS = 3_600


@dataclass(repr=False)
class LiveText:
    """The text that the holder of one lease has written to Redis."""

    job: JobRecord
    data_key: bytes
    written: str = ""
    chunks: int = 0


def join_reasoning(job_id: str, reasoning: str, text: str) -> str:
    """Combines reasoning and text in one stream.

    The reasoning goes first, between two markers. A model cannot write a marker, because no prompt contains its job's
    id.
    """
    marker = f"\0{job_id}"
    return marker + reasoning + (text and marker + text) if reasoning else text


def split_reasoning(job_id: str, stream: str) -> tuple[str, str]:
    """Splits a stream into its reasoning and its text."""
    if not stream.startswith(marker := f"\0{job_id}"):
        return "", stream
    reasoning, _, text = stream.removeprefix(marker).partition(marker)
    return reasoning, text


def write(broker: Broker, streams: list[tuple[LiveText, str]]) -> None:
    """Stores each job's text, given all of it so far. After a `RedisError`, the next call writes what was missed."""
    changed = [(stream, text) for stream, text in streams if text != stream.written]
    pipe, expected = broker.redis.pipeline(), []
    for stream, text in changed:
        key, job = _key(stream.job), stream.job
        appends = 0 < stream.chunks < _MAX_CHUNKS and text.startswith(stream.written)
        start = len(stream.written) if appends else 0
        if not appends:
            pipe.delete(key)
        expected.append((len(pipe), stream.chunks + 1 if appends else 1))
        pipe.rpush(key, keys.encrypt(stream.data_key, keys.pad(text[start:].encode()), f"{key} {start}"))
        pipe.expire(key, _TTL_SECONDS)
        for topic in filter(None, (job.id, job.workup)):
            pipe.publish(CHANGES_CHANNEL, TEXT_TOPIC_PREFIX + topic)
        stream.written, stream.chunks = "", 0
    replies = pipe.execute() if changed else []
    for (stream, text), (reply, length) in zip(changed, expected, strict=True):
        # If the list has any other length, Redis has lost earlier chunks, and the next call rewrites the whole text.
        if replies[reply] == length:
            stream.written, stream.chunks = text, length


def read(broker: Broker, job: JobRecord, data_key: bytes) -> str:
    """Returns as much of the text as Redis has. After a loss, that may be less than an earlier call returned."""
    text, key = "", _key(job)
    with broker.best_effort() as is_up, suppress(ValueError):
        for chunk in broker.redis.lrange(key, 0, -1) if is_up else ():
            text += keys.unpad(keys.decrypt(data_key, chunk, f"{key} {len(text)}")).decode()
    return text


def delete(broker: Broker, job: JobRecord) -> None:
    with broker.best_effort() as is_up:
        if is_up:
            broker.redis.delete(_key(job))


def _key(job: JobRecord) -> str:
    return f"workup:live:{job.id}:{job.lease_token}"
