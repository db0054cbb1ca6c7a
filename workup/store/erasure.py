"""Erases text, with a ledger entry for each job. It follows the links that the scripts' `link` made."""

from workup.audit import entries
from workup.store import endings, keys, ledger, queries, recall
from workup.store.connection import milliseconds
from workup.store.database import Database
from workup.store.records import JobRecord, moment


def erase(db: Database, job_ids: list[str], by: str) -> list[str]:
    """Erases these jobs and every copy of their text, cancelling what has not ended. Returns the jobs."""
    pending, seen, erased = job_ids[::-1], set(), []
    while pending:
        if (job_id := pending.pop()) in seen:
            continue
        seen.add(job_id)
        endings.end(db, job_id, endings.cancelled(message="The job was erased before it ended."))
        recall.pin(db, "job", [job_id])
        if (record := queries.record(db, job_id)) is None:
            pending += db.run("erase", id=job_id)
            continue
        pending += _erase(db, record, by) + _replaced_by(db, record)
        erased.append(job_id)
    return erased


def _erase(db: Database, record: JobRecord, by: str) -> list[str]:
    with db.ledger_turn:
        while True:
            time, last = db.redis.pipeline().time().xrevrange(keys.LEDGER, count=1).execute()
            head = ledger.link_of(last)
            facts = {"kind": "erasure", "job_id": record.id, "owner": record.owner, "by": by}
            line, _ = entries.append(head, moment(milliseconds(time)), facts)
            if (derived := db.run("erase", id=record.id, head=head.count, entry=line)) is not None:
                return list(derived)


def _replaced_by(db: Database, record: JobRecord) -> list[str]:
    """A resume's first new job took over the case and inputs of the stages that had not succeeded."""
    workup = queries.workup_record(db, record.workup) if record.workup else None
    earlier = queries.workup_record(db, workup.resumes) if workup and workup.resumes else None
    if not (workup and earlier) or record.id != next(job for job in workup.jobs if job not in earlier.jobs):
        return []
    return [job for job in earlier.jobs if job not in workup.jobs]
