"""The database decides the order: priority first, then a turn for each owner."""

import random

import pytest

from tests.support.stored import end, start_next, submit, succeed
from workup.errors import WorkupError
from workup.jobs import endings, leases, queries


@pytest.fixture
def db(store):
    return store.db


def run_next(db):
    record = start_next(db)
    succeed(db, record.id, lease_token=record.lease_token)
    return record


def test_owners_take_turns_within_a_priority_however_much_each_has_queued_or_cancelled(db):
    ward = [submit(db, owner="ward") for _ in range(12)]
    for job_id in ward[1:7]:
        end(db, job_id, endings.cancelled())
    for owner, priority in [("lab", "normal")] * 3 + [("lab", "low"), ("clinic", "normal"), ("lab", "high")]:
        submit(db, owner=owner, priority=priority)
    order = "lab ward lab clinic ward lab ward lab ward ward ward lab"
    assert [run_next(db).owner for _ in range(12)] == order.split()


def test_an_owner_that_waits_for_each_answer_gets_no_more_than_its_turn(db):
    for _ in range(3):
        submit(db, owner="batch")
    submit(db, owner="chat")
    order = []
    for _ in range(6):
        order.append(run_next(db).owner)
        if order[-1] == "chat":
            submit(db, owner="chat")
    assert order == ["batch", "chat"] * 3


@pytest.mark.parametrize("seed", range(3))
def test_jobs_start_in_the_order_of_their_positions_and_no_other_can_be_claimed(db, seed):
    chance, queued = random.Random(seed), []
    for _ in range(60):
        action = chance.choice(["submit"] * 5 + ["run", "run", "cancel"])
        if action == "submit" or not queued:
            queued.append(submit(db, owner=chance.choice("abc"), priority=chance.choice(["high", "low", "low"])))
        elif action == "cancel":
            end(db, queued.pop(chance.randrange(len(queued))), endings.cancelled())
        else:
            with db.write() as tx:
                jobs = sorted(queries.jobs(tx, queued), key=lambda job: job.queue_position)
                assert [job.queue_position for job in jobs] == list(range(1, len(jobs) + 1))
                assert all(leases.claim(tx, job.id, "early", "worker").status == "queued" for job in jobs[1:])
            queued.remove(started := run_next(db).id)
            assert started == jobs[0].id


def test_a_lone_owner_has_the_whole_queue_and_cannot_take_anothers_reserve(db):
    db.settings.max_queued = 20

    def accepted(owner):
        with pytest.raises(WorkupError, match="limit of 20"):
            for count in range(99):  # noqa: B007
                submit(db, owner=owner)
        return count

    assert [accepted(owner) for owner in ("ward", "lab", "clinic")] == [20, 2, 2]
