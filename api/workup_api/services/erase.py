"""The one way in which the API erases text."""

from contextlib import suppress

import structlog

from workup.maintenance import journal, scrub
from workup.store import ArchiveAway, Database, erasure, ledger, queries, workers
from workup.types import Erased
from workup_api.auth import caller
from workup_api.services.state import service

log = structlog.get_logger()

_IN_VLLM = (
    "A vLLM server's prefix cache keeps what it computed from the text until that memory is reused or the server "
    "restarts. Workup can no longer reach it, but cannot empty it."
)


def erase(job_ids: list[str]) -> Erased:
    db = service().db
    erased = erasure.erase(db, job_ids, caller().name)
    try:
        journal.add(db.settings, dict.fromkeys(erased, caller().name))
    except OSError as error:
        # The ledger has them too.
        log.warning("erasures_not_journalled", cause=error.strerror)
    return Erased(jobs=erased, remains=scrub.remains(db) + [_IN_VLLM] * _may_be_in_vllm(db, erased))


def _may_be_in_vllm(db: Database, job_ids: list[str]) -> bool:
    """A job that was stopped has no fingerprint to say where it ran, so the workers count too."""
    if any(worker and worker.uses_vllm for worker in (*workers.live(db), workers.last(db))):
        return True
    # The answer says already that an archive is away, and the erasure has been made.
    with suppress(ArchiveAway):
        engines = {record.receipt.engine_sha256 for record in queries.records(db, job_ids) if record and record.receipt}
        return any("vllm_version" in (ledger.fingerprint(db, engine) or {}) for engine in engines)
    return False
