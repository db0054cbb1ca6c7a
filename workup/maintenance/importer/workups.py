"""Imports work-ups with their jobs. Only one family, a submission and its continuations, is in memory at a time."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from workup.db import Transaction, texts
from workup.jobs.records import TextState
from workup.maintenance.importer import decisions, jobs, logs, old_archive
from workup.maintenance.importer.branches import Branch, branches
from workup.maintenance.importer.old_records import OldJob, OldRun, OldWorkup
from workup.maintenance.importer.old_store import OldStore
from workup.maintenance.importer.releases import ImportedReleases
from workup.types import ACTIVE_STATUSES, CommonOptions
from workup.workflows import records, steps
from workup.workflows.advance import AdvanceContext, advance
from workup.workflows.history import index_signers

_STALLED = """
    SELECT id FROM wu_workups w WHERE status IN ('queued', 'running') AND NOT EXISTS (
        SELECT 1 FROM wu_steps JOIN wu_jobs j ON j.id = job_id
        WHERE workup_id = w.id AND is_current AND j.status = 'queued')"""


@dataclass(frozen=True, repr=False)
class _JobText:
    """What a work-up needs to know of a job's text."""

    state: TextState
    expires: int | None
    # None if the text has gone or was altered.
    options: dict[str, object] | None
    inputs: dict[str, object]


def import_all(tx: Transaction, old: OldStore, releases: ImportedReleases) -> None:
    for family in _families(tx, old):
        ids = list(dict.fromkeys(job_id for workup in family for job_id in workup.jobs))
        found = {job.id: job for job in decisions.apply(tx, list(filter(None, map(old.job, ids))))}
        joined = branches([OldRun(each, [found[job] for job in each.jobs if job in found]) for each in family])
        new_ids = {run.workup.id: branch.id for branch in joined for run in branch.own}
        newly_held = {branch.newly_held.id for branch in joined if branch.newly_held}
        text_of = {}
        for job in found.values():
            held = ["amended"] if job.id in newly_held else job.held
            changes = {"workup": new_ids.get(job.workup or "", job.workup), "held": held}
            text_of[job.id] = _import_job(tx, old, job.model_copy(update=changes), releases)
        for branch in joined:
            _insert(tx, branch, text_of, releases)
            _insert_steps(tx, branch)


def restart_stalled(tx: Transaction) -> None:
    """Advances the work-ups that were signed, but whose continuation was lost with Redis."""
    for workup_id in tx.column(_STALLED):
        (workup,) = records.get_many(tx, [workup_id])
        steps.advance_workup(tx, workup)


def _families(tx: Transaction, old: OldStore) -> Iterator[list[OldWorkup]]:
    tx.run("CREATE TABLE import_workups (id TEXT PRIMARY KEY, resumes TEXT)")
    tx.run("CREATE INDEX import_workups_resumes ON import_workups (resumes)")
    for batch in logs.batches(old.workups()):
        sql = "INSERT INTO import_workups VALUES (:id, :resumes) ON CONFLICT DO NOTHING"
        tx.run_many(sql, (each.model_dump(include={"id", "resumes"}) for each in batch))
    tx.run("ANALYZE import_workups")
    is_first = "NOT EXISTS (SELECT 1 FROM import_workups earlier WHERE earlier.id = w.resumes)"
    for row in old_archive.rows(tx, "import_workups w", "id", is_first):
        ids = [row["id"]]
        for earlier in ids:
            ids += tx.column("SELECT id FROM import_workups WHERE resumes = :id", id=earlier)
        yield list(filter(None, map(old.workup, ids)))
    tx.run("DROP TABLE import_workups")


def _import_job(tx: Transaction, old: OldStore, job: OldJob, releases: ImportedReleases) -> _JobText:
    text = old.text(job.id)
    # If the work-up that joined two others was lost, both have the job.
    state = tx.value("SELECT text_state FROM wu_jobs WHERE id = :id", id=job.id) or jobs.insert(tx, job, text, releases)
    try:
        request = jobs.request_fields(text.parts.get("request", ""))
        options = {name: value for name, value in request.items() if name in CommonOptions.model_fields}
        if "metadata" in text.parts:
            options["metadata"] = json.loads(text.parts["metadata"])
        inputs = {job.stage: request["input"]} if request.get("input") else {}
        return _JobText(state, text.expires, options, inputs | json.loads(text.parts.get("later_inputs", "{}")))
    except ValueError:
        return _JobText(state, text.expires, None, {})


def _insert(tx: Transaction, branch: Branch, text_of: dict[str, _JobText], releases: ImportedReleases) -> None:
    first, last, history = branch.own[0].workup, branch.last.workup, branch.history
    states = {text_of[job_id].state if job_id in text_of else "expired" for job_id in last.jobs}
    state = next(each for each in ("erased", "expired", "kept") if each in states)
    decided = advance(branch.state(has_text=state == "kept"), AdvanceContext()) if branch.steps else "cancelled"
    status = decided if isinstance(decided, str) else "running"
    tx.insert(
        "wu_workups",
        **first.model_dump(include={"id", "seq", "owner", "created"}),
        **last.model_dump(include={"group", "webhook", "chain", "skips_review", "replay_of"}),
        status=status,
        release_id=releases.id_of(last.release, last.release_sha256),
        chain_stages=releases.chain_of(last.release, last.release_sha256, last.chain) or branch.stages,
        stages=branch.stages,
        ruled_by=sorted({sha256 for run in branch.runs for sha256 in releases.rules_of(run.workup)}),
        deadline=branch.steps[-1].deadline if branch.steps else None,
        waiting_since=branch.waiting_since,
        needs_signature=branch.needs_signature,
        withdrawn=branch.withdrawn,
        signed=status == "succeeded" and all(job.signatures for job in branch.steps),
        text_state=state,
    )
    lost = branch.runs[0].workup.resumes
    for alias in filter(None, [lost, *(run.workup.id for run in branch.own[1:])]):
        tx.run("INSERT INTO wu_aliases VALUES (:alias, :id) ON CONFLICT DO NOTHING", alias=alias, id=branch.id)
    for event in history:
        tx.append("wu_events", workup_id=branch.id, **event._asdict())
    index_signers(tx, branch.id)
    if state == "kept":
        texts.put(tx, branch.id, {"request": _request([text_of[job_id] for job_id in last.jobs])})

    kept = [text for run in branch.runs for job in run.jobs if (text := text_of[job.id]).state == "kept"]
    if status in ACTIVE_STATUSES or not kept:
        return
    if status == "needs_review" or any(event.kind == "signature" for event in history):
        retention = tx.settings.signed_retention_ms
        due = retention and max(branch.last.finished, *(event.at for event in history)) + retention
    else:
        times = [text.expires for text in kept]
        due = max(filter(None, times)) if all(times) else None
    jobs.expire_at(tx, "workup", branch.id, due)


def _request(of_jobs: list[_JobText]) -> str:
    """Builds a work-up's stored request from every stage's input and the last job's options, which a resume used."""
    if any(text.options is None for text in of_jobs):
        return texts.ALTERED
    inputs = {stage: given for text in of_jobs for stage, given in text.inputs.items()}
    return json.dumps({**(of_jobs[-1].options or {}), "inputs": inputs})


def _insert_steps(tx: Transaction, branch: Branch) -> None:
    places = {job.id: place for run in branch.runs for place, job in enumerate(run.jobs)}
    current = {job.id for job in branch.steps}
    tx.run_many(
        "INSERT INTO wu_steps VALUES (:workup, :job, :step, :is_current)",
        ({"workup": branch.id, "job": job, "step": step, "is_current": job in current} for job, step in places.items()),
    )
    # A continuation's first job took over the case and the inputs of the jobs that it replaced.
    for earlier, run in pairwise(branch.runs):
        for replaced in set(earlier.workup.jobs) - set(run.workup.jobs):
            texts.link_copy(tx, [job.id for job in run.own[:1]], replaced)
