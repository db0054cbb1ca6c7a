"""The one way in which the API erases text."""

import structlog

from workup.maintenance import journal, scrub
from workup.store import erasure
from workup.types import Erased
from workup_api.auth import caller
from workup_api.services.state import service

log = structlog.get_logger()


def erase(job_ids: list[str]) -> Erased:
    db = service().db
    erased = erasure.erase(db, job_ids, caller().name)
    try:
        journal.add(db.settings, dict.fromkeys(erased, caller().name))
    except OSError as error:
        # The ledger has them too.
        log.warning("erasures_not_journalled", cause=error.strerror)
    return Erased(jobs=erased, remains=scrub.remains(db))
