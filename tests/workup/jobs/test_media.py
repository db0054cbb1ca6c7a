"""A medium lives and goes with its job's text, in each kind of database."""

import pytest

from tests.support import media as made
from tests.support.stored import locations_of, succeed
from workup.errors import JobError
from workup.jobs import NewJob, creation, queries, records
from workup.lifecycle import erasure, retention
from workup.types import JobRequest, hash_text

PHOTO = made.image_part(made.noise(16))
PIECE = PHOTO["image_url"]["url"][200:260]
# The text imitates how stored JSON names a medium.
REQUEST = JobRequest(messages=made.chat(PHOTO, "\x02job media:0\x02", PHOTO))


def store_ended_job(db):
    with creation.insert_transaction(db, [job := NewJob(REQUEST)]) as tx:
        creation.submit(tx, "default", job)
    return succeed(db, job.id)


def read_request(db, job_id):
    with db.read() as tx:
        return queries.request(tx, records.get(tx, job_id))


def media_of(db, job_id):
    with db.read() as tx:
        return tx.column("SELECT name FROM wu_texts WHERE id = :id AND name LIKE 'media:%'", id=job_id)


def test_it_is_stored_once_and_erased_or_expired_with_the_text(store):
    db = store.db
    erased, expired = store_ended_job(db), store_ended_job(db)
    assert len(media_of(db, erased)) == 1 and read_request(db, erased) == REQUEST
    erasure.erase(db, [erased], "ward")
    assert locations_of(store, PIECE) == [expired]
    later = store.query(lambda tx: tx.now) + 31 * 86_400_000
    db.clock = lambda: later
    assert retention.expire(db) == 1 and locations_of(store, PIECE) == []


def test_a_changed_medium_is_never_used(store):
    (name,) = media_of(store.db, job := store_ended_job(store.db))
    assert hash_text(PHOTO["image_url"]["url"]) not in name
    with store.db.write() as tx:
        tx.run("UPDATE wu_texts SET encrypted = :other WHERE name = :name", name=name, other=bytes(300))
    with pytest.raises(JobError, match="was changed"):
        read_request(store.db, job)
