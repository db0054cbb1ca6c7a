"""In any order of claims, lapses, endings and erasures, each job ends once, and only its lease's holder writes."""

import json
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, multiple, rule, run_state_machine_as_test

from tests.support import stored
from tests.support.simulated import reset_database
from workup.audit import entries, ledger
from workup.broker.reconciler import Reconciler
from workup.db import new_id
from workup.jobs import endings, leases, lists, queries, queue, receipts, records
from workup.lifecycle import erasure
from workup.types import Result

END_STATUSES = {"succeeded", "failed", "cancelled"}
TRANSITIONS = {"queued": {"running", "cancelled"}, "running": {"queued", *END_STATUSES}}


class JobStateMachine(RuleBasedStateMachine):
    site = None
    jobs = Bundle("jobs")
    claimed = Bundle("claimed")

    def __init__(self):
        super().__init__()
        self.db, self.now = self.site.db, 1_800_000_000_000
        self.db.clock = lambda: self.now
        reset_database(self.db)
        # By job: its record, the one token that may write, when that lapses, and the text that was accepted.
        self.seen, self.token, self.until, self.text = {}, {}, {}, {}

    def holds(self, record):
        return self.seen[record.id].status == "running" and self.token[record.id] == record.lease_token

    @rule(target=jobs, priority=st.sampled_from(["high", "low"]), owner=st.sampled_from("ab"))
    def submit(self, priority, owner):
        job = stored.submit(self.db, owner=owner, priority=priority)
        self.seen[job] = self.site.query(records.get, job)
        return job

    @rule(target=claimed, job=jobs)
    def claim(self, job):
        record = self.site.change(leases.claim, job, token := new_id(), "worker")
        assert record.is_leased_to(token) == (self.seen[job].status == "queued")
        if not record.is_leased_to(token):
            return multiple()
        assert record.attempts == self.seen[job].attempts + 1
        self.token[job], self.until[job] = token, self.now + 10_000
        return record

    @rule(record=claimed)
    def renew(self, record):
        assert bool(self.site.change(leases.renew, [record.lease_token])) != self.holds(record)
        if self.holds(record):
            self.until[record.id] = self.now + 10_000

    @rule(milliseconds=st.sampled_from([1, 9_999, 10_000]), after_outage=st.booleans())
    def sweep(self, milliseconds, after_outage):
        self.now += milliseconds
        self.db.last_outage = float("inf" if after_outage else "-inf")
        self.reconciler.sweep()
        for job, before in self.seen.items():
            if before.status == "running":
                is_rescued = self.until[job] <= self.now and not after_outage
                expected = "running" if not is_rescued else "failed" if before.attempts >= 3 else "queued"
                assert self.site.query(records.get, job).status == expected

    @rule(record=claimed, succeeds=st.sampled_from([True, True, False]))
    def finish(self, record, succeeds):
        result = Result(text=record.lease_token, finish_reason="stop", prompt_tokens=1, generated_tokens=1)
        outcome = endings.Outcome("succeeded", result=result) if succeeds else endings.failed("broken", "It broke.")
        after = stored.end(self.db, record.id, outcome, record.lease_token)
        assert after.status == (outcome.status if self.holds(record) else self.seen[record.id].status)
        if succeeds and self.holds(record):
            self.text[record.id] = record.lease_token

    @rule(job=jobs)
    def cancel(self, job):
        assert stored.end(self.db, job, endings.cancelled()).ended

    @rule(job=jobs)
    def erase(self, job):
        assert erasure.erase(self.db, [job], "owner") == [job]
        self.text.pop(job, None)

    @invariant()
    def only_the_drawn_moves_happen_and_the_lists_agree(self):
        with self.db.read() as tx:
            for now in records.get_many(tx, list(self.seen)):
                before, self.seen[now.id] = self.seen[now.id], now
                if before.ended:
                    goes = {"text_state", *receipts.PRIVATE_FIELDS} if now.text_state == "erased" else None
                    assert now.model_dump(exclude=goes) == before.model_dump(exclude=goes)
                assert now.status == before.status or now.status in TRANSITIONS[before.status]
            shown = queries.jobs(tx, list(self.seen))
            assert {job.id: job.result.text for job in shown if job.result} == self.text
            for status in (*TRANSITIONS, *END_STATUSES):
                assert lists.jobs(tx, None, 200, status=status).items == [j for j in shown[::-1] if j.status == status]
            assert sum(each.length for each in queue.owner_queues(tx)) == sum(job.status == "queued" for job in shown)

    def teardown(self):
        lines, link = self.site.query(ledger.page, 1, 10_000), entries.GENESIS
        for line in lines:
            link = entries.verify_next(link, entries.parse(line))
        expected = [("job", each.id) for each in self.seen.values() if each.ended]
        expected += [("erasure", each.id) for each in self.seen.values() if each.text_state == "erased"]
        assert Counter((entry["kind"], entry["job_id"]) for entry in map(json.loads, lines)) == Counter(expected)


def test_each_job_ends_once(store):
    JobStateMachine.site, JobStateMachine.reconciler = store, Reconciler(store.db, store.broker)
    run_state_machine_as_test(JobStateMachine, settings=settings(max_examples=15, stateful_step_count=30))
