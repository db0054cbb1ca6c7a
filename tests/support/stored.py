"""Looks at stored text as someone would who has the store and its key, and plays a worker's part in the store."""

import json

from workup.archive import rows_of, tables
from workup.archive.texts import unpack
from workup.maintenance import drain
from workup.store import NewJob, Text, claims, creation, endings, keys, new_id, recall, streams, texts
from workup.types import Generation, JobRequest, Result


def holders(db, text):
    """The Redis keys and the archive's jobs that hold the text, once what is due has been drained."""
    drain.file_ledger(db)
    redis = db.redis
    readers = {
        "string": redis.get,
        "hash": redis.hgetall,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": redis.smembers,
        "zset": lambda key: redis.zrange(key, 0, -1),
        "stream": redis.xrange,
        "none": str,
    }
    found = {key: readers[redis.type(key)](key) for key in redis.scan_iter(count=5000)}
    for key, value in found.items():
        if key.startswith(keys.TEXT):
            found[key] = texts.decrypted(db, key.removeprefix(keys.TEXT), value or {})
        elif key.startswith(keys.STREAM):
            found[key] = streams.text_of(db, key.removeprefix(keys.STREAM), value)
    if db.archive:
        with db.archive.snapshot() as snapshot:
            job_keys = {row["id"]: row["key"] for row in rows_of(snapshot, tables.job_keys)}
            for row in rows_of(snapshot, tables.texts):
                found[row["id"]] = unpack(db, row["id"], row["encrypted"], job_keys[row["id"]])
    return [key for key, value in found.items() if text in str(value)]


def files_with(needle, *folders):
    needle = needle.encode() if isinstance(needle, str) else needle
    return [file for folder in folders for file in folder.rglob("*") if file.is_file() and needle in file.read_bytes()]


def alter(db, job_id, part, edit):
    recall.pin(db, "job", [job_id])
    stored = texts.decrypted(db, job_id, db.redis.hgetall(keys.TEXT + job_id))
    changed = Text(json.dumps(json.loads(stored[part]) | edit), f"{job_id} {part}")
    db.redis.hset(keys.TEXT + job_id, part, db.encrypt(changed, db.setup))


def write(db, job_id, holder, text):
    """A running job's whole text so far. False if the holder has lost it."""
    told = streams.text_of(db, job_id, db.redis.get(keys.STREAM + job_id))
    return not streams.write(db, [(streams.Stream(job_id, holder, told), text)])


def submit(db, prompt="cough", owner="default", **fields):
    return creation.create(db, owner, [NewJob(JobRequest(prompt=prompt, **fields))]).id


def succeed(db, job_id, text="An answer.", holder=None):
    result = Result(text=text, finish_reason="stop", prompt_tokens=1, generated_tokens=1)
    outcome = endings.Outcome("succeeded", result=result, generation=Generation(raw_prompt=text))
    return endings.end(db, job_id, outcome, holder).id


def start_next(db):
    """As a worker with one slot would."""
    db.redis.delete(keys.SENT)
    (due,) = claims.take_due(db)
    claim = claims.claim(db, due.id, new_id(), "worker")
    assert claim.won
    return claim.record


def drain_all(db):
    """Those that are pinned too."""
    while True:
        for item in db.redis.zrange(keys.UNFILED, 0, -1):
            db.redis.zadd(keys.UNFILED, {item: 0}, xx=True)
        before = db.redis.zcard(keys.UNFILED)
        while drain.drain(db):
            pass
        if db.redis.zcard(keys.UNFILED) == before:
            return
