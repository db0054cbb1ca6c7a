"""Erasures, rejections and key revocations that were made after a backup. Each is final, so a restore repeats them."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from workup.accounts import keys
from workup.audit import parse
from workup.db import Database, Transaction
from workup.errors import SetupError, WorkupError
from workup.lifecycle import erasure
from workup.system import explain_read_errors
from workup.workflows import records, review

_BATCH = 500
_DECISION_ENTRIES = """
    SELECT line FROM wu_ledger
    WHERE line LIKE '%"erasure"%' OR line LIKE '%"rejection"%' OR line LIKE '%"revoke"%' ORDER BY seq"""
_NOT_ERASED = "SELECT id FROM wu_jobs WHERE id IN :ids AND text_state <> 'erased'"
_LOST_REASON = (
    "It was rejected after a backup was made, and the reviewer's reason was lost when that backup was restored."
)


class FinalDecisions(BaseModel):
    """Who erased each job, who rejected each work-up, and who revoked each key."""

    erasures: dict[str, str] = {}
    rejections: dict[str, str] = {}
    revocations: dict[str, str] = {}

    def add_ledger(self, tx: Transaction) -> None:
        with tx.stream(_DECISION_ENTRIES) as rows:
            for (line,) in rows:
                self._add(parse(line) or {})

    def add_exports(self, exports: Iterable[Path]) -> None:
        for export in exports:
            with explain_read_errors(export), export.open(encoding="utf-8-sig") as lines:
                for line in filter(str.strip, lines):
                    if "kind" not in (entry := parse(line) or {}):
                        raise SetupError(f"{export} is not a file from `workup ledger export`. Nothing was changed.")
                    self._add(entry)

    def reject_again(self, db: Database) -> int:
        """Returns how many work-ups it rejected."""
        count = 0
        for workup_id, by in self.rejections.items():
            with db.write() as tx:
                if (workup := records.get(tx, workup_id)) and _may_be_rejected(workup):
                    review.reject(tx, workup, _LOST_REASON, by)
                    count += 1
        return count

    def revoke_again(self, db: Database) -> int:
        """Returns how many keys it revoked."""
        with db.write() as tx:
            return sum(len(keys.revoke(tx, [key_id], by)) for key_id, by in self.revocations.items())

    def erase_again(self, db: Database) -> int:
        """Returns how many jobs it erased."""
        ids, erased = iter(self.erasures), set[str]()
        while batch := list(islice(ids, _BATCH)):
            with db.read() as tx:
                found = tx.column(_NOT_ERASED, ids=batch)
            for job_id in found:
                if job_id not in erased:
                    erased.update(erasure.erase(db, [job_id], self.erasures[job_id]))
        return len(erased)

    def _add(self, entry: dict[str, Any]) -> None:
        match entry:
            case {"kind": "erasure", "job_id": str(job_id), "by": str(by)}:
                self.erasures[job_id] = by
            case {"kind": "rejection", "workup_id": str(workup_id), "by": str(by)}:
                self.rejections[workup_id] = by
            case {"kind": "key", "action": "revoke", "key_id": str(key_id), "by": str(by)}:
                self.revocations[key_id] = by


def _may_be_rejected(workup: records.WorkupRecord) -> bool:
    try:
        review.require_reviewable(workup)
    except WorkupError:
        return False
    return True
