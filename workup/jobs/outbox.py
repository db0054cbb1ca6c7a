"""The transactional outbox: webhooks and notes that are still to be delivered.

A claimed delivery is due again when its lease expires. A body holds ids and states, and no text. Its hashes are filled
in at each attempt, so that none survives an erasure.
"""

import json
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from workup.db import Transaction, new_id, to_datetime
from workup.jobs import records
from workup.jobs.records import JobRecord

# The address of a note's row, which has no body. The FHIR server's real address is a setting.
FHIR_ADDRESS = "fhir"
# The waits between attempts are 1 s, 4 s, 16 s and so on, which adds up to about a day.
MAX_ATTEMPTS = 10
_SCHEDULE_NOTE = """
    INSERT INTO wu_outbox VALUES (:id, :address, :about, '{}', :due, :tries)
    ON CONFLICT (id) DO UPDATE SET due = excluded.due, tries = excluded.tries"""
_CLAIM_DUE = """
    UPDATE wu_outbox SET due = :until, tries = tries + 1
    WHERE id IN (SELECT id FROM wu_outbox WHERE address = :address AND due <= :now ORDER BY due LIMIT :most)
    RETURNING id, address, about, body, tries"""


@dataclass(frozen=True, repr=False)
class Delivery:
    id: str
    address: str
    about: str
    body: str
    # The number of attempts, including the current one.
    tries: int


def add(tx: Transaction, address: str, kind: str, data: dict[str, Any]) -> None:
    if signature := data.get("signature"):
        data = data | {"signature": signature | {"seen": dict.fromkeys(signature["seen"])}}
    body = json.dumps({"type": kind, "timestamp": to_datetime(tx.now).isoformat(), "data": data})
    about = f"{kind.partition('.')[0]}:{data['id']}"
    tx.insert("wu_outbox", id=f"msg_{new_id()}", address=address, about=about, body=body, due=tx.now)


def schedule_note(tx: Transaction, workup_id: str, due: int, tries: int = 0) -> None:
    tx.run(
        _SCHEDULE_NOTE, id=f"note_{workup_id}", address=FHIR_ADDRESS, about=f"workup:{workup_id}", due=due, tries=tries
    )


def has_note(tx: Transaction, workup_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM wu_outbox WHERE id = :id", id=f"note_{workup_id}"))


def remove_note(tx: Transaction, workup_id: str) -> None:
    tx.run("DELETE FROM wu_outbox WHERE id = :id", id=f"note_{workup_id}")


def backoff_seconds(tries: int) -> float:
    return 4.0 ** (tries - 1) * random.uniform(1, 1.1)


def job_payload(record: JobRecord) -> dict[str, Any]:
    facts = {name: getattr(record, name) for name in ("id", "status", "stage", "group", "ledger_seq", "error_code")}
    return facts | {"receipt": record.receipt and {}}


def addresses_due(tx: Transaction) -> list[str]:
    return tx.column("SELECT DISTINCT address FROM wu_outbox WHERE due <= :now", now=tx.now)


def claim_due(tx: Transaction, limits: Mapping[str, int], lease_seconds: float) -> list[Delivery]:
    """Leases due deliveries, with a limit for each address, so that one receiver's backlog delays no other receiver."""
    times = {"now": tx.now, "until": tx.now + round(lease_seconds * 1000)}
    rows = [
        row for address, count in limits.items() for row in tx.rows(_CLAIM_DUE, address=address, most=count, **times)
    ]
    return [replace(Delivery(**row), body=_with_hashes(tx, row["body"])) for row in rows]


def postpone(tx: Transaction, delivery: Delivery, seconds: float) -> None:
    tx.update("wu_outbox", delivery.id, due=tx.now + round(seconds * 1000))


def remove(tx: Transaction, delivery: Delivery) -> None:
    tx.run("DELETE FROM wu_outbox WHERE id = :id", id=delivery.id)


def _with_hashes(tx: Transaction, body: str) -> str:
    data = (message := json.loads(body)).get("data", {})
    ended = {job["id"]: job for job in data.get("jobs", [data]) if job.get("receipt") is not None}
    for record in records.get_many(tx, list(ended)):
        ended[record.id]["receipt"] = record.receipt and record.receipt.model_dump()
    if signature := data.get("signature"):
        signature["seen"] = records.output_hashes(tx, list(signature["seen"]))
    return json.dumps(message)
