"""A medium lives and goes with its job's text, in Redis and in each kind of archive."""

import pytest

from tests.support import media as made
from tests.support.stored import drain_all, holders, succeed
from workup.errors import JobError
from workup.maintenance import drain
from workup.store import NewJob, Text, creation, erasure, keys, queries, recall
from workup.types import JobRequest

PHOTO = made.image_part(made.noise(16))
PIECE = PHOTO["image_url"]["url"][200:260]
# The text imitates how stored JSON names a medium.
ASKED = JobRequest(messages=made.chat(PHOTO, "\x02job media:0\x02", PHOTO))


def stored(db):
    return succeed(db, creation.create(db, "default", [NewJob(ASKED)]).id)


def test_it_is_stored_once_left_out_of_polls_and_erased_or_expired_with_the_text(archived, monkeypatch):
    db = archived.db
    erased, expired = stored(db), stored(db)
    assert sum(name.startswith("media:") for name in db.redis.hkeys(keys.TEXT + erased)) == 1
    assert queries.request(db, erased) == ASKED
    drain_all(db)
    assert queries.request(db, erased) == ASKED
    assert PIECE not in str(db.archive.find("job", [erased])[erased].text)
    erasure.erase(db, [erased], "ward")
    assert holders(db, PIECE) == [f"{expired} media"]
    later = db.now() + 31 * creation.DAY_MS
    monkeypatch.setattr(db, "now", lambda: later)
    drain.expire(db)
    assert holders(db, PIECE) == []


def test_a_changed_medium_is_never_used(archived):
    db = archived.db
    job = stored(db)
    drain_all(db)
    recall.pin(db, "job", [job])
    (name,) = (name for name in db.redis.hkeys(keys.TEXT + job) if name.startswith("media:"))
    db.redis.hset(keys.TEXT + job, name, db.encrypt(Text('"data:image/png;base64,AAAA"', f"{job} {name}"), db.setup))
    with pytest.raises(JobError, match="was changed"):
        queries.request(db, job)
