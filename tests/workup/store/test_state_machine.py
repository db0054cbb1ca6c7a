"""Any order of submissions, claims, lapses, endings, erasures and drains keeps the store whole. On real servers."""

import json
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, multiple, rule, run_state_machine_as_test

from tests.support import stored
from workup.audit import make_head, verify
from workup.store import claims, creation, endings, erasure, keys, ledger, lists, new_id, queries
from workup.types import JobRequest, Result

ENDS = {"succeeded", "failed", "cancelled"}
MOVES = {"waiting": {"queued", "cancelled"}, "queued": {"running", "cancelled"}, "running": {"queued", *ENDS}}


class Store(RuleBasedStateMachine):
    db = None
    jobs = Bundle("jobs")
    claimed = Bundle("claimed")

    def __init__(self):
        super().__init__()
        if self.db.archive:
            with self.db.archive.writing() as writer:
                writer.clear()
        self.db.redis.flushall()
        self.db.adopt()
        # So many slots that any queued job may start.
        self.db.redis.pipeline().zadd(keys.HEARTBEATS, {"worker": 2**50}).hset(keys.SLOTS, "worker", 999).execute()
        self.seen = {}
        # By job: the one claim that may write, and the text that was accepted.
        self.holder, self.text = {}, {}

    @rule(target=jobs, length=st.integers(1, 3), priority=st.sampled_from(["high", "low"]))
    def submit(self, length, priority):
        jobs = [creation.NewJob(JobRequest(prompt="x", priority=priority)) for _ in range(length)]
        creation.create(self.db, "owner", jobs, creation.NewWorkup() if length > 1 else None)
        self.seen |= {job.id: queries.record(self.db, job.id) for job in jobs}
        return multiple(*(job.id for job in jobs))

    @rule(target=claimed, job=jobs)
    def claim(self, job):
        claim = claims.claim(self.db, job, new_id(), "worker")
        assert bool(claim and claim.won) == (self.seen[job].status == "queued")
        if not (claim and claim.won):
            return multiple()
        assert claim.record.attempts == self.seen[job].attempts + 1
        self.holder[job] = claim.record.holder
        return claim.record

    def holds(self, record):
        return self.seen[record.id].status == "running" and self.holder[record.id] == record.holder

    @rule(record=claimed)
    def renew_and_write(self, record):
        lost = [] if self.holds(record) else [record.holder]
        assert claims.renew(self.db, {record.holder: record.id}) == lost
        assert stored.write(self.db, record.id, record.holder, new_id()) == self.holds(record)

    @rule(record=claimed, lapsed=st.booleans())
    def rescue(self, record, lapsed):
        self.db.redis.zadd(keys.LEASES, {record.id: 0 if lapsed else 2**50}, xx=True)
        assert claims.requeue(self.db, record, rescue=True) == (lapsed and self.holds(record))

    @rule(record=claimed)
    def hand_back(self, record):
        assert claims.requeue(self.db, record) == self.holds(record)
        assert queries.record(self.db, record.id).attempts == self.seen[record.id].attempts - self.holds(record)

    @rule(record=claimed, succeeds=st.sampled_from([True, True, False]))
    def finish(self, record, succeeds):
        result = Result(text=record.holder, finish_reason="stop", prompt_tokens=1, generated_tokens=1)
        outcome = endings.Outcome("succeeded", result=result) if succeeds else endings.failed("broken", "It broke.")
        after = endings.end(self.db, record.id, outcome, record.holder) or queries.record(self.db, record.id)
        assert after.status == (outcome.status if self.holds(record) else self.seen[record.id].status)
        if succeeds and self.holds(record):
            self.text[record.id] = record.holder

    @rule(job=jobs)
    def cancel(self, job):
        endings.end(self.db, job, endings.cancelled())
        assert queries.record(self.db, job).ended

    @rule()
    def drain(self):
        stored.drain_all(self.db)

    @rule(job=jobs)
    def erase(self, job):
        for erased in erasure.erase(self.db, [job], "owner"):
            self.text.pop(erased, None)
            assert not self.db.redis.exists(keys.TEXT + erased, keys.STREAM + erased)

    @invariant()
    def only_the_drawn_moves_happen_and_an_ended_job_never_changes(self):
        for job, before in self.seen.items():
            now = self.seen[job] = queries.record(self.db, job)
            if before.ended:
                assert now.model_copy(update={"erased": before.erased}) == before
            assert now.status == before.status or now.status in MOVES[before.status]
            result = queries.job(self.db, job).result
            assert (result and result.text) == self.text.get(job)

    @invariant()
    def no_job_waits_behind_one_that_has_ended_and_the_lists_agree(self):
        records = [queries.record(self.db, job) for job in self.seen]
        for record in records:
            for later in list(queries.successors(self.db, record))[:1]:
                assert later.status != "waiting" if record.ended else later.status in ("waiting", "cancelled")
        for status in (*MOVES, *ENDS):
            listed = lists.jobs(self.db, "owner", None, 200, status=status).items
            assert [job.id for job in listed] == [each.id for each in records[::-1] if each.status == status]
        for key, status in {keys.QUEUED: "queued", keys.LEASES: "running"}.items():
            assert set(self.db.redis.zrange(key, 0, -1)) == {each.id for each in records if each.status == status}

    def teardown(self):
        lines = list(ledger.lines(self.db, 1, ledger.count(self.db)))
        assert verify([*lines, make_head(ledger.head(self.db), None).model_dump_json()]).ok
        records = [queries.record(self.db, job) for job in self.seen]
        expected = [("job", each.id) for each in records if each.ended]
        expected += [("erasure", each.id) for each in records if each.erased]
        assert Counter((entry["kind"], entry["job_id"]) for entry in map(json.loads, lines)) == Counter(expected)


def run(db):
    db.redis.config_set("appendfsync", "no")
    Store.db = db
    run_state_machine_as_test(Store, settings=settings(max_examples=15, stateful_step_count=25))


def test_on_redis_alone(site):
    run(site.db)


def test_with_a_key_and_an_archive(archived):
    run(archived.db)
