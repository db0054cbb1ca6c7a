"""Runs one case on both releases, to make one line of `comparison.jsonl`."""

from collections.abc import Iterator

from workup.client import Client
from workup.datasets.records import OutputRow
from workup.errors import WorkupError
from workup.evaluation import unattended
from workup.evaluation.answers import ABSENT
from workup.evaluation.compare.cases import Case
from workup.evaluation.compare.diff import find_changes
from workup.evaluation.options import BatchOptions
from workup.evaluation.results import ROW_ERROR_CODES, jobs_by_stage, output_of, result_of
from workup.types import Job, Workup

SIDES = ("a", "b")
# The `field` of a change that alters no value, such as one of spacing or key order.
LAYOUT_FIELD = "(layout)"
# These errors say nothing about a release's outputs, so they count against neither release.
_INCONCLUSIVE = {"cancelled", "text_gone", "text_altered", "release_gone", "not_found", "rejected", "needs_input"}
_REFUSALS = ROW_ERROR_CODES | {"text_gone", "text_altered", "not_found", "rejected", "needs_input"}

# Jobs by stage. A requested stage has None if it was skipped or an earlier stage failed.
JobsByStage = dict[str, Job | list[Job] | None]


def run_pair(client: Client, options: BatchOptions, releases: dict[str, str], run: str, case: Case) -> OutputRow:
    """The idempotency keys come from `run`, so a second call finds the jobs of the first."""
    sides: dict[str, OutputRow] = {}
    jobs: dict[str, JobsByStage] = {side: {} for side in SIDES}
    # The second release may find its prompt in the prefix cache, so each goes first in half of the cases.
    for side in SIDES[::-1] if case.index % 2 else SIDES:
        try:
            ended = unattended.wait(client, case.submit(client, releases[side], f"compare-{run}-{case.index}-{side}"))
        except WorkupError as error:
            if error.code not in _REFUSALS:
                raise
            sides[side] = _side(releases[side], {"error": f"{error.code}: {error.message}"}, {})
        else:
            jobs[side] = _jobs_of(ended)
            sides[side] = _side(releases[side], result_of(ended, options), jobs[side])
    a, b = (sides[side] for side in SIDES)
    inconclusive = next((each["error"] for each in (a, b) if error_code(each) in _INCONCLUSIVE), None)
    # A case that only one release refuses is a failure of that release, which would refuse a real caller too.
    left_out = inconclusive or (None if a["jobs"] or b["jobs"] else a["error"])
    found = [] if left_out else list(_changes(jobs["a"], jobs["b"]))
    verdict = "left_out" if left_out else "changed" if found or error_code(a) != error_code(b) else "same"
    return {"verdict": verdict, **case.columns, "problem": left_out, "changes": found, "a": a, "b": b}


def error_code(side: OutputRow) -> str | None:
    return side["error"] and side["error"].partition(":")[0]


def _jobs_of(ended: Job | Workup) -> JobsByStage:
    if isinstance(ended, Job):
        return {ended.stage: ended}
    return dict.fromkeys(ended.stages) | jobs_by_stage(ended)


def _side(release: str, result: OutputRow, jobs: JobsByStage) -> OutputRow:
    names = ("workup_id", "job_id", "error", "finish_reason", "cut", "model_output", "outputs")
    usage = {stage: _usage(job) for stage, job in jobs.items()}
    return {"release": release, **{name: result.get(name) for name in names}, "jobs": usage}


def _usage(job: Job | list[Job] | None) -> OutputRow:
    if isinstance(job, list):
        items = list(map(_usage, job))
        lists = {name: [each[name] for each in items] for name in items[0]}
        return lists | {
            name: sum(filter(None, lists[name])) for name in ("prompt_tokens", "generated_tokens", "seconds")
        }
    receipt, result = (job.receipt, job.result) if job else (None, None)
    return {
        "job_id": job and job.id,
        "output_sha256": receipt and receipt.output_sha256,
        "prompt_tokens": result and result.prompt_tokens,
        "generated_tokens": result and result.generated_tokens,
        "seconds": job and job.started_at and job.finished_at and (job.finished_at - job.started_at).total_seconds(),
    }


def _changes(a: JobsByStage, b: JobsByStage) -> Iterator[OutputRow]:
    for stage in a | b:
        (text_a, value_a), (text_b, value_b) = (output_of(each.get(stage)) or (None, ABSENT) for each in (a, b))
        if text_a == text_b:
            continue
        found = list(find_changes(value_a, value_b))
        for change in found:
            values = {side: value for side in SIDES if (value := getattr(change, side)) is not ABSENT}
            yield {"stage": stage, "pointer": change.pointer, "field": change.field, **values}
        if not found:
            yield {"stage": stage, "pointer": "", "field": LAYOUT_FIELD, "a": text_a, "b": text_b}
