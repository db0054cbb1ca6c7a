"""Merges each old work-up with those that continued it, and rebuilds its history. This module stores nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workup.maintenance.importer.old_records import OldJob, OldRun
from workup.types import Signature
from workup.types.workups import EventKind
from workup.workflows.advance import Step, WorkupState


class Event(NamedTuple):
    kind: EventKind
    at: int
    actor: str | None
    details: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Branch:
    """One path from an old submission through its continuations. It becomes one work-up."""

    # The old work-ups on the path, from the submission to the last continuation.
    runs: Sequence[OldRun]
    # The runs that no other branch has taken. The first gives this branch its id, and the other ids become aliases.
    own: Sequence[OldRun]
    history: Sequence[Event]

    @property
    def id(self) -> str:
        return self.own[0].workup.id

    @property
    def last(self) -> OldRun:
        return self.runs[-1]

    @property
    def steps(self) -> Sequence[OldJob]:
        """The current jobs. Jobs after the first that did not succeed never ran, and are left out."""
        shown, stopped_at = self.last.reached_jobs, self.last.stopped_at
        # A replay's jobs have their prompts already.
        return shown[: shown.index(stopped_at) + 1] if stopped_at and not self.last.workup.replay_of else shown

    @property
    def stages(self) -> list[str]:
        return [job.stage for job in self.last.reached_jobs] + self.last.remaining

    @property
    def needs_signature(self) -> bool:
        return self.last.workup.unsigned and not self.last.signatures

    @property
    def withdrawn(self) -> bool:
        """Whether the work-up must wait for a resume: a later stage was cancelled, or another branch amended it."""
        later = self.last.reached_jobs[len(self.steps) :]
        is_cut_short = any(job.ended for job in later) and not all(job.ended for job in self.steps)
        return is_cut_short or any(job.superseded_by for job in self.steps)

    @property
    def newly_held(self) -> OldJob | None:
        """The last step, if it must be marked as held because only the old work-up's record said so."""
        waits = self.needs_signature and self.last.reasons and self.last.remaining
        return self.steps[-1] if waits and not self.steps[-1].held else None

    @property
    def waiting_since(self) -> int | None:
        """The time of the first hold since the last signature."""
        since = None
        for event in self.history:
            since = None if event.kind == "signature" else since or (event.at if event.kind == "hold" else None)
        return since

    def state(self, has_text: bool) -> WorkupState:
        steps = [
            Step(
                job.stage,
                job.status if job.ended else "queued",
                ["amended"] if job is self.newly_held else job.held,
                bool(job.signatures),
            )
            for job in self.steps
        ]
        return WorkupState(
            self.stages, steps, needs_signature=self.needs_signature, is_stopped=self.withdrawn or not has_text
        )


def branches(family: Sequence[OldRun]) -> list[Branch]:
    """`family` is a submission with all that continued it. The branch that was continued last keeps the first id."""
    runs = {run.workup.id: run for run in sorted(family, key=lambda run: run.workup.seq)}
    first_after = {run.workup.resumes: run for run in reversed(runs.values())}
    found, taken = [], set[str]()
    for last in [run for run in reversed(runs.values()) if run.workup.id not in first_after]:
        path = [last]
        while earlier := runs.get(path[0].workup.resumes or ""):
            path.insert(0, earlier)
        history = [
            event
            for earlier, run in zip([None, *path], path, strict=False)
            for event in _events(run, earlier, is_first=first_after[run.workup.resumes] is run)
        ]
        if erasures := [job.erasure for job in last.jobs if job.erasure]:
            history.append(Event("erasure", *min(erasures), {}))
        found.append(Branch(path, [run for run in path if run.workup.id not in taken], history))
        taken.update(run.workup.id for run in path)
    return found


def _events(run: OldRun, earlier: OldRun | None, is_first: bool) -> Iterator[Event]:
    """Yields one run's history. `is_first` says that this run was the first to continue `earlier`."""
    workup, amendment = run.workup, next((job for job in run.own[:1] if job.amends), None)
    replaced = [job.id for job in earlier.reached_jobs if job.id not in workup.jobs] if earlier else []
    if earlier is None:
        yield Event("submission", workup.created, workup.owner, {"release": workup.release})
        # If the work-up that it continued was lost with Redis, the jobs that they shared may be signed.
        shared = {job.id for job in run.jobs} - {job.id for job in run.own}
        yield from (
            _signature_event(each) for job in run.jobs[:1] for each in job.signatures if each.seen.keys() <= shared
        )
    if amendment:
        facts = {"stage": amendment.stage, "job_id": amendment.id, "ledger_seq": amendment.ledger_seq}
        yield Event("amendment", workup.created, amendment.amended_by, facts | {"jobs": replaced})
    elif earlier and not (is_first and earlier.signatures and earlier.reasons and earlier.remaining):
        # A run that was started by the earlier run's signature is not a resume.
        yield Event("resume", workup.created, workup.owner, {"jobs": replaced, "release": workup.release})

    was_waiting = earlier and earlier.reasons and not earlier.signatures
    if (job := run.stopped_at) and job.ended:
        kind: EventKind = "failure" if job.status == "failed" else "cancellation"
        yield Event(kind, job.finished or run.finished, None, {"stage": job.stage, "job_id": job.id})
    elif run.reasons and not (was_waiting and run.reached_jobs[-1] is amendment):
        job = run.reached_jobs[-1]
        yield Event("hold", run.finished, None, {"stage": job.stage, "job_id": job.id, "reasons": run.reasons})
    yield from map(_signature_event, run.signatures)


def _signature_event(signature: Signature) -> Event:
    details = signature.model_dump(include={"workup_id", "seen", "ledger_seq"})
    return Event("signature", round(signature.at.timestamp() * 1000), signature.by, details)
