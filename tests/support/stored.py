"""Inspects stored text as someone with the database and its key could, and acts as a worker in the database."""

import json

from workup.broker import live_text
from workup.db import new_id, texts
from workup.jobs import NewJob, Outcome, creation, leases, queries, queue, records, workers
from workup.lifecycle import completion
from workup.types import Generation, JobRequest, Result


def locations_of(site, text):
    """Returns where the text is stored: the ids whose decrypted parts have it, and any table or Redis key that does."""
    redis = site.broker.redis
    readers = {
        b"string": redis.get,
        b"hash": redis.hgetall,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"set": redis.smembers,
        b"zset": lambda key: redis.zrange(key, 0, -1),
        b"stream": redis.xrange,
        b"none": str,
    }
    found = {key.decode(): readers[redis.type(key)](key) for key in redis.scan_iter(count=5000)}
    with site.db.read() as tx:
        ids, names = (tx.column(f"SELECT DISTINCT {column} FROM wu_texts") for column in ("id", "name"))
        found |= texts.get(tx, ids, names)
        found |= {table: tx.rows(f"SELECT * FROM {table}") for table in tables(tx) if table != "wu_blobs"}
    return [key for key, value in found.items() if text in str(value)]


def tables(tx):
    query = (
        "SELECT name FROM sqlite_master WHERE type = 'table'" if tx.db.is_sqlite else "SELECT tablename FROM pg_tables"
    )
    return sorted(name for name in tx.column(query) if name.startswith("wu_"))


def files_with(needle, *folders):
    needle = needle.encode() if isinstance(needle, str) else needle
    return [file for folder in folders for file in folder.rglob("*") if file.is_file() and needle in file.read_bytes()]


def tamper_with(db, job_id, part, edit):
    with db.write() as tx:
        stored = texts.get(tx, [job_id], [part])[job_id][part]
        texts.replace(tx, job_id, {part: json.dumps(json.loads(stored) | edit)})


def generation(site, job_id):
    """Returns the `Generation` that the worker resolved the job's request to."""
    with site.db.read() as tx:
        return queries.generation(tx, records.get(tx, job_id))


def register_fake_worker(site, manifest):
    """Registers a worker that does not exist, and that counts as running for the whole test."""
    site.db.settings.lease_seconds = 3600
    site.prepare().change(workers.publish, manifest)


def write_live_text(site, job_id, text):
    """Stores a running job's live text, given all of it so far."""
    with site.db.read() as tx:
        stream = live_text.LiveText(records.get(tx, job_id), texts.data_keys(tx, [job_id])[job_id])
    live_text.write(site.broker, [(stream, text)])


def submit(db, prompt="cough", owner="default", **fields):
    job = NewJob(JobRequest(prompt=prompt, **fields))
    with creation.insert_transaction(db, [job]) as tx:
        return creation.submit(tx, owner, job).id


def end(db, job_id, outcome, lease_token=None):
    with db.write() as tx:
        return completion.finish(tx, job_id, outcome, lease_token)


def succeed(db, job_id, text="An answer.", lease_token=None):
    result = Result(text=text, finish_reason="stop", prompt_tokens=1, generated_tokens=1)
    return end(db, job_id, Outcome("succeeded", result=result, generation=Generation(raw_prompt=text)), lease_token).id


def claim(db, job_id):
    """Claims a job as a worker would. The returned record has the `lease_token`."""
    with db.write() as tx:
        record = leases.claim(tx, job_id, token := new_id(), "worker")
    assert record.is_leased_to(token)
    return record


def start_next(db):
    """Claims the next job, as a worker with one slot would."""
    with db.read() as tx:
        (due,) = queue.next_to_start(tx)
    return claim(db, due.id)
