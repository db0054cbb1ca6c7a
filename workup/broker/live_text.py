"""A running job's text so far, as a list of pieces in Redis that are encrypted under the job's data key.

Each lease has a list of its own, and readers follow the current lease. So a worker that has lost its job is not heard.
"""

from contextlib import suppress
from dataclasses import dataclass

from workup.broker.connection import Broker
from workup.db import keys
from workup.jobs.records import CHANGED, JobRecord

# Goes before an id in a notice when only the text has grown.
TEXT_NOTICE = "text:"
# A reader decrypts each piece, so after this many the text is stored whole again.
_MOST_PIECES = 64
_KEPT_SECONDS = 3_600


@dataclass(repr=False)
class LiveText:
    """What one lease's holder has written."""

    job: JobRecord
    data_key: bytes
    written: str = ""
    pieces: int = 0


def joined(job_id: str, reasoning: str, text: str) -> str:
    """Reasoning goes first, between two marks that no model can write, since no prompt can know its job's id."""
    mark = f"\0{job_id}"
    return mark + reasoning + (text and mark + text) if reasoning else text


def parted(job_id: str, stream: str) -> tuple[str, str]:
    """The reasoning and the text."""
    if not stream.startswith(mark := f"\0{job_id}"):
        return "", stream
    reasoning, _, text = stream.removeprefix(mark).partition(mark)
    return reasoning, text


def write(broker: Broker, streams: list[tuple[LiveText, str]]) -> None:
    """Takes each job's whole text so far. Raises `RedisError`, and the next call then makes up for this one."""
    changed = [(stream, text) for stream, text in streams if text != stream.written]
    pipe, expected = broker.redis.pipeline(), []
    for stream, text in changed:
        key, job = _key(stream.job), stream.job
        appends = 0 < stream.pieces < _MOST_PIECES and text.startswith(stream.written)
        start = len(stream.written) if appends else 0
        if not appends:
            pipe.delete(key)
        expected.append((len(pipe), stream.pieces + 1 if appends else 1))
        pipe.rpush(key, keys.encrypt(stream.data_key, keys.padded(text[start:].encode()), f"{key} {start}"))
        pipe.expire(key, _KEPT_SECONDS)
        for topic in filter(None, (job.id, job.workup)):
            pipe.publish(CHANGED, TEXT_NOTICE + topic)
        stream.written, stream.pieces = "", 0
    replies = pipe.execute() if changed else []
    for (stream, text), (reply, length) in zip(changed, expected, strict=True):
        # With another length, Redis has lost the earlier pieces.
        if replies[reply] == length:
            stream.written, stream.pieces = text, length


def read(broker: Broker, job: JobRecord, data_key: bytes) -> str:
    """As much of it as Redis has, which may be less than a reader has been given before."""
    text, key = "", _key(job)
    with broker.optional() as is_up, suppress(ValueError):
        for piece in broker.redis.lrange(key, 0, -1) if is_up else ():
            text += keys.unpadded(keys.decrypt(data_key, piece, f"{key} {len(text)}")).decode()
    return text


def delete(broker: Broker, job: JobRecord) -> None:
    with broker.optional() as is_up:
        if is_up:
            broker.redis.delete(_key(job))


def _key(job: JobRecord) -> str:
    return f"workup:live:{job.id}:{job.lease_token}"
