"""Erases text. Every route that erases goes through this module."""

import structlog

from workup.audit import ledger
from workup.db import Database, DatabaseUnavailable, Transaction
from workup.jobs import JobRecord, records
from workup.lifecycle import erasure
from workup.maintenance import journal, scrub
from workup.releases import catalog, lineage
from workup.types import ErasureReport
from workup.workflows import deliveries
from workup_api.auth import caller
from workup_api.services.state import service

log = structlog.get_logger()

_IN_VLLM = (
    "A vLLM server's prefix cache keeps what it computed from the text until that memory is reused or the server "
    "restarts. Workup can no longer reach it, but cannot empty it."
)
_ON_FHIR_SERVER = "The FHIR server keeps any note that was sent to it. Workup cannot erase that copy."
_IN_RELEASE = "The release {} was trained on this text. An erasure changes neither its adapters nor any copy of them."


def erase(job_ids: list[str]) -> ErasureReport:
    db = service().db
    erased = erasure.erase(db, job_ids, caller().name)
    try:
        journal.add(db.settings, dict.fromkeys(erased, caller().name))
    except OSError as error:
        # The ledger also records the erasures.
        log.warning("erasures_not_journalled", cause=error.strerror)
    service().dispatcher.dispatch()
    trained = _trained_releases(db, erased)
    remains = scrub.residual_copies(db) + _unerasable_copy_notices(db, erased) + list(map(_IN_RELEASE.format, trained))
    return ErasureReport(jobs=erased, remains=remains, trained_releases=trained)


def _trained_releases(db: Database, job_ids: list[str]) -> list[str]:
    try:
        with db.read() as tx:
            return lineage.trained_on(tx, job_ids)
    except DatabaseUnavailable:
        # The erasure has been committed, and the response already reports the outage.
        return []


def _unerasable_copy_notices(db: Database, job_ids: list[str]) -> list[str]:
    try:
        with db.read() as tx:
            jobs = records.get_many(tx, job_ids)
            delivered = [_ON_FHIR_SERVER] * deliveries.may_have_been_sent(tx, jobs)
            return _plain_hash_notices(tx, jobs) + [_IN_VLLM] * _may_be_in_vllm(tx, jobs) + delivered
    except DatabaseUnavailable:
        # The erasure has been committed, and the response already reports the outage.
        return []


def _plain_hash_notices(tx: Transaction, jobs: list[JobRecord]) -> list[str]:
    older = [job for job in jobs if "commitment" not in (ledger.entry(tx, job.ledger_seq or 0) or {})]
    signed = {each.ledger_seq for job in older for each in job.signatures}
    numbers = {seq for seq in signed if "output_sha256" in str(ledger.entry(tx, seq))}
    if not (numbers := numbers | {job.ledger_seq for job in older if job.ledger_seq}):
        return []
    return [
        "An earlier version wrote plain hashes of the text in the ledger, which cannot change. A short or predictable "
        f"text can be guessed from them. The entries are: {', '.join(map(str, sorted(numbers)))}."
    ]


def _may_be_in_vllm(tx: Transaction, jobs: list[JobRecord]) -> bool:
    """A job that was stopped has no fingerprint to show where it ran, so its release is checked too."""
    on_vllm = {each.id for each in catalog.read(tx).records.values() if each.on_vllm}
    engines = {job.receipt.engine_sha256 for job in jobs if job.receipt}
    ran_there = any("vllm_version" in (ledger.fingerprint(tx, engine) or {}) for engine in engines)
    return ran_there or any(job.release_id in on_vllm for job in jobs)
