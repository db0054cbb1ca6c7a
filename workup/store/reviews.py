"""Stores amendments and signatures. Each is one step with its ledger entry and the stages that it lets run."""

from collections import defaultdict
from typing import Any

from workup.audit import entries
from workup.errors import JobError, WorkupError
from workup.store import endings, keys, ledger, queries, recall, texts
from workup.store.creation import NewJob, Script
from workup.store.database import Database
from workup.store.records import JobRecord, as_fields, moment
from workup.types import Parent, Result, ReviewCount, Signature, Workup, hash_structure


class Stale(WorkupError):
    """What the reviewer read has since been amended, signed or resumed."""

    def __init__(self, message: str = "The work-up has changed since you read it.") -> None:
        super().__init__("stale", message)


def amending(db: Database, read: Workup, job: NewJob, result: Result, parent: Parent | None) -> Script:
    """For `creation.create`, with `job` as the first of its jobs."""
    outcome = endings.Outcome("succeeded", result=result, generation=job.generation, parent=parent)

    def script(**created: Any) -> Any:
        _pin_what_follows(db, str(job.amends))
        record = JobRecord.model_validate(created["jobs"][0]["fields"] | {"seq": 0, "status": "waiting", "created": 0})

        def step(head: entries.Link) -> Any:
            ending, _ = endings.ending_of(record, outcome, db.now(), head, engine_known=True)
            ending["text"] |= texts.to_store(job.id, as_fields(result=result))
            more = {"ending": ending, "retention_ms": db.settings.retention_ms}
            return db.run("amend", head=head.count, read=_named(read), **more, **created)

        return _on_the_head(db, read, step)

    return script


def signing(db: Database, read: Workup, by: str) -> Script:
    """For `creation.create`. If no stage remains, call it with no arguments."""
    seen = {job.id: job.receipt.output_sha256 or "" for job in read.jobs if job.receipt}
    listed = [{"job_id": job.id, "stage": job.stage, "output_sha256": seen[job.id]} for job in read.jobs]
    facts = {"kind": "signature", "job_id": read.jobs[-1].id, "workup_id": read.id, "owner": read.owner, "by": by}
    # With a receipt it can stand in an evidence file, as a job does.
    facts |= {"seen": listed, "receipt": {"request_sha256": hash_structure(listed)}}  # type: ignore[dict-item]

    def script(**created: Any) -> Any:
        def step(head: entries.Link) -> Any:
            # Another signature would move the head, so one that is not seen here cannot come before this one.
            first = queries.record(db, read.jobs[0].id)
            if first and any(each.workup_id == read.id for each in first.signatures):
                raise Stale
            line, link = entries.append(head, now := moment(db.now()), facts)
            signature = Signature(by=by, at=now, workup_id=read.id, seen=seen, ledger_seq=link.count).model_dump_json()
            return db.run("sign", head=head.count, read=_named(read), entry=line, signature=signature, **created)

        return _on_the_head(db, read, step)

    return script


def unlist(db: Database, workup_ids: list[str]) -> None:
    if workup_ids:
        recall.pin(db, "workup", workup_ids)
        db.run("unlist", ids=workup_ids)


def counts(db: Database) -> list[ReviewCount]:
    found: defaultdict[tuple[str, str], dict[str, Any]] = defaultdict(lambda: {"changed": 0})
    for name, count in sorted(db.redis.hgetall(keys.REVIEW_COUNTS).items()):
        release, stage, what = name.split("|")
        found[release, stage][what] = count
    return [ReviewCount(release=release or None, stage=stage, **each) for (release, stage), each in found.items()]


def _named(read: Workup) -> dict[str, Any]:
    return {"id": read.id, "jobs": [job.id for job in read.jobs]}


def _on_the_head(db: Database, read: Workup, step: Script) -> Any:
    recall.pin(db, "workup", [read.id])
    recall.pin(db, "job", [job.id for job in read.jobs])
    with db.ledger_turn:
        while (verdict := step(ledger.head(db))) is None:
            pass
    if verdict == ["stale"]:
        raise Stale
    if verdict == ["erased"]:
        raise JobError("text_gone", "The work-up's text has been erased.")
    return verdict


def _pin_what_follows(db: Database, job_id: str) -> None:
    """In every work-up that shares it. An archived job's copies are all that was made from it, however indirectly."""
    ids, seen = {job_id}, set[str]()
    while db.archive and (ids := ids - seen):
        seen |= ids
        recall.pin(db, "job", list(ids))
        ids = db.redis.sunion([keys.DERIVED + each for each in ids])
