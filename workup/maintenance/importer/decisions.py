"""Repairs old job records from the erasures, signatures and amendments in the ledger.

A decision about an archived job reached the archive's ledger at once, but the job's archived record only a minute
later. So if Redis was ever lost, some records lack a decision that the ledger shows.
"""

import json
from datetime import datetime
from typing import Any

from workup.db import Transaction
from workup.maintenance.importer.old_records import OldJob
from workup.types import Signature

Entry = dict[str, Any]


def create_index(tx: Transaction) -> None:
    tx.run("CREATE TABLE import_decisions (job_id TEXT, seq BIGINT, PRIMARY KEY (job_id, seq))")


def drop_index(tx: Transaction) -> None:
    tx.run("DROP TABLE import_decisions")


def index(tx: Transaction, seq: int, entry: Entry) -> None:
    about = {entry.get("amends"), *(each["job_id"] for each in entry.get("seen", ()))}
    about.add(entry["job_id"] if entry.get("kind") == "erasure" else None)
    tx.run_many("INSERT INTO import_decisions VALUES (:job, :seq)", ({"job": job, "seq": seq} for job in about if job))


def apply(tx: Transaction, jobs: list[OldJob]) -> list[OldJob]:
    """Brings the records up to date, in place."""
    by_id = {job.id: job for job in jobs}
    sql = "SELECT job_id, line FROM import_decisions JOIN wu_ledger USING (seq) WHERE job_id IN :ids ORDER BY seq"
    for row in tx.rows(sql, ids=list(by_id)):
        job, entry = by_id[row["job_id"]], json.loads(row["line"])
        at = datetime.fromisoformat(entry["time"])
        if entry["kind"] == "erasure":
            job.erased, job.erasure = True, (round(at.timestamp() * 1000), entry["by"])
        elif entry["kind"] == "job":
            job.superseded_by = job.superseded_by or entry["job_id"]
        elif all(each.ledger_seq != entry["seq"] for each in job.signatures):
            seen = {each["job_id"]: each["output_sha256"] for each in entry["seen"]}
            signature = Signature(
                by=entry["by"], at=at, workup_id=entry["workup_id"], seen=seen, ledger_seq=entry["seq"]
            )
            job.signatures, job.review = [*job.signatures, signature], "accepted"
    return jobs
