"""The fault run's workload, and the clients that submit it through `Client` and `workup.canvas`."""

import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple

from celery import chain, current_app
from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import AsyncResult

from tests.support.tiny import STAGES
from workup import Client, JobRequest, ResumeRequest, Workup, WorkupRequest, canvas
from workup.broker.messages import SendError
from workup.errors import WorkupError

# Added to the tests' stage file. A signed work-up has four jobs, an amended one five and a rejected one three.
# A visit has seven: two questions, two stages, a fan-out of two, and after a skipped stage one that waits for findings.
EXTRA_STAGES = """
[chains]
reviewed = ["hpi", "pe", "triage", "ddx"]
visit = ["ask", "hpi", "pe", "check", "refer", "close"]

[stages.ask]
adapter = "base"
choices = ["Since when?", "Any fever?"]
interview = { max_turns = 2 }

[stages.check]
adapter = "base"
for_each = "[pe.examine[0], 'pulse']"
template = "{{ case }} {{ item }}"
choices = ["normal", "abnormal"]

[stages.refer]
adapter = "base"
when = "check | length > 2"

[stages.close]
adapter = "base"
needs_input = true
template = "{{ case }} {{ check }} {{ input }}"
choices = ["home", "hospital"]

[stages.triage]
adapter = "base"
review = "always"
schema = { enum = ["now", "soon", "later"] }
"""
# A larger run repeats its requests, so that the run without faults stays short.
_DISTINCT_JOBS, _DISTINCT_CASES = 500, 30
_DECISIONS = {"signed": "signature", "amended": "signature", "rejected": "rejection"}


@dataclass
class Sizes:
    """The defaults make 20,000 jobs. `tokens` is the most that a text job writes."""

    jobs: int = 10_800
    workups: int = 750
    canvases: int = 750
    reviews: int = 450
    visits: int = 200
    tokens: int = 30


class WorkItem(NamedTuple):
    # job, workup, canvas or visit; or signed, amended or rejected for a work-up that a reviewer decides on.
    kind: str
    fields: dict[str, Any]

    @property
    def decision(self) -> str | None:
        """The kind of ledger entry that the reviewer's decision must leave, if there is one."""
        return _DECISIONS.get(self.kind)


@dataclass
class Outcome:
    jobs: list[str] = field(default_factory=list)
    workup: str | None = None
    problem: str | None = None


def make_workload(sizes: Sizes, rng: random.Random) -> list[WorkItem]:
    def options() -> dict[str, Any]:
        sampled = {"do_sample": True, "temperature": 1, "seed": rng.randrange(1000)}
        return {"priority": rng.choice(["high", "normal", "low"]), **rng.choice([{}, sampled])}

    def job(number: int) -> WorkItem:
        tokens = rng.randint(sizes.tokens // 10, sizes.tokens)
        text = {"response_format": "text", "max_new_tokens": tokens, "logit_bias": {"2": -100}}
        form = rng.choice([{"prompt": f"pain {number}", **text}] * 3 + [{"case": f"fever {number}"}])
        return WorkItem("job", {"stage": rng.choice(STAGES), **form, **options()})

    def cases(kinds: list[str], count: int) -> list[WorkItem]:
        distinct = zip(range(_DISTINCT_CASES), cycle(kinds))
        return list(islice(cycle([WorkItem(kind, {"case": f"cough {n}", **options()}) for n, kind in distinct]), count))

    work = list(islice(cycle(map(job, range(_DISTINCT_JOBS))), sizes.jobs))
    work += cases(["workup"], sizes.workups) + cases(["canvas"], sizes.canvases) + cases([*_DECISIONS], sizes.reviews)
    work += cases(["visit"], sizes.visits)
    rng.shuffle(work)
    return work


class Clients:
    def __init__(self, url: str) -> None:
        self._client, self._app = Client(url), current_app.Task.app
        self.give_up = threading.Event()

    def run(self, item: WorkItem) -> Outcome:
        """For a single job, returns once it is accepted. For anything else, returns once it has ended."""
        try:
            return self._run(item)
        except WorkupError as error:
            return Outcome(problem=f"a caller was refused with {error.code}")

    def _run(self, item: WorkItem) -> Outcome:
        if item.kind == "job":
            return Outcome([self._client.submit(JobRequest(**item.fields)).id])
        if item.kind == "canvas":
            return self._canvas(**item.fields)
        if item.kind == "visit":
            return self._visit(WorkupRequest(**item.fields, chain="visit"))
        request = WorkupRequest(**item.fields, chain="reviewed" if item.decision else None)
        first = workup = self._wait(self._client.submit(request))
        if item.decision and workup.status == "needs_review":
            if item.kind == "amended":
                other = '"now"' if workup.jobs[-1].result.json != "now" else '"soon"'
                workup = self._client.amend(workup, "triage", other, "Checked.")
            is_rejected = item.kind == "rejected"
            workup = self._wait(self._client.reject(workup, "Wrong bed.") if is_rejected else self._client.sign(workup))
        return Outcome(list(dict.fromkeys(job.id for job in first.jobs + workup.jobs)), workup.id)

    def _visit(self, request: WorkupRequest) -> Outcome:
        workup = self._wait(self._client.submit(request))
        while (waiting := workup.waiting_for) and not self.give_up.is_set():
            if waiting.question:
                # Each answer is sent twice, and must count once.
                sent = [self._client.answer(workup, f"Answer {waiting.turn}.") for _ in range(2)][-1]
            else:
                sent = self._client.resume(workup, ResumeRequest(inputs={"close": "Clear lungs."}))
            workup = self._wait(sent)
        answers = [job.answer for job in workup.jobs if job.turn]
        is_whole = (answers, workup.skipped) == (["Answer 1.", "Answer 2."], ["refer"])
        return Outcome([job.id for job in workup.jobs], workup.id, None if is_whole else "a visit took another course")

    def _wait(self, workup: Workup) -> Workup:
        while not (workup.ended or self.give_up.is_set()):
            with suppress(TimeoutError):
                workup = self._client.wait(workup, timeout=5)
        return workup

    def _canvas(self, case: str, **options: Any) -> Outcome:
        """Retries as a careful program does: when Redis fails, it sends the same Celery signatures again."""
        self._app.set_current()
        stages = [canvas.stage("hpi", case=case, **options), *(canvas.stage(name, **options) for name in STAGES[1:])]
        jobs, result = [each.kwargs["job"] for each in stages], None
        while not self.give_up.is_set():
            try:
                result = result or chain(stages)()
                answer = canvas.job_id(result.get(timeout=5))
                return Outcome(jobs, problem=None if answer == jobs[-1] else "a canvas got another result")
            except ResultTimeout:
                continue
            except Exception as error:
                if result and (failed := _stored_failure(result)):
                    return Outcome(jobs, problem=f"a canvas failed with {type(failed).__name__}")
                # Celery raises RuntimeError when it has tried long enough to reach its backend.
                if not isinstance(error, (*SendError, RuntimeError)):
                    raise
                time.sleep(0.2)
        return Outcome(jobs, problem="a canvas got no result")


def _stored_failure(result: AsyncResult | None) -> BaseException | None:
    """The error of a failed task in the Celery chain. None if only the caller's connection failed."""
    with suppress(*SendError):
        while result and not result.failed():
            result = result.parent
        return result and result.result
    return None
