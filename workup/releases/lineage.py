"""Records which jobs each release was trained on. The record is keyed by the release's hash, and outlives its files."""

from pydantic import ValidationError

from workup.db import Transaction, blobs
from workup.errors import WorkupError, explain_validation_error, pluralize
from workup.stages import ReleaseDefinition
from workup.stages.definition import LINEAGE_FILE
from workup.types import limits
from workup.types.training import Lineage


def record(tx: Transaction, definition: ReleaseDefinition) -> dict[str, int]:
    """Reads the lineage from the adapters' files, which must be stored already. Returns each stage's number of jobs."""
    files = {stage: each.files.get(LINEAGE_FILE) for stage, each in definition.adapters.items()}
    found = {stage: _read_job_ids(tx, stage, file.pieces) for stage, file in files.items() if file}
    sql = "INSERT INTO wu_lineage VALUES (:sha256, :stage, :job_id) ON CONFLICT DO NOTHING"
    sha256 = definition.sha256
    tx.run_many(sql, ({"sha256": sha256, "stage": stage, "job_id": job} for stage in found for job in found[stage]))
    return {stage: len(jobs) for stage, jobs in found.items()}


def jobs_of(tx: Transaction, sha256: str) -> dict[str, list[str]]:
    """Returns the ids of the jobs that a release was trained on, by stage."""
    found: dict[str, list[str]] = {}
    for row in tx.rows("SELECT * FROM wu_lineage WHERE release_sha256 = :sha256 ORDER BY stage, job_id", sha256=sha256):
        found.setdefault(row["stage"], []).append(row["job_id"])
    return found


def trained_on(tx: Transaction, job_ids: list[str]) -> list[str]:
    """Returns the names of the releases that were trained on any of these jobs, including retired ones."""
    sql = """
        SELECT name FROM wu_releases
        WHERE sha256 IN (SELECT release_sha256 FROM wu_lineage WHERE job_id IN :ids) ORDER BY id"""
    return tx.column(sql, ids=job_ids)


def warnings(tx: Transaction, sha256: str) -> list[str]:
    """Warns of training jobs that were erased or rejected, which can happen after their dataset was exported."""
    sql = "SELECT count(DISTINCT id) FROM wu_lineage JOIN wu_jobs ON id = job_id WHERE release_sha256 = :sha256 AND "
    conditions = {"erased": "text_state = 'erased'", "rejected": "rejected"}
    counts = {what: tx.value(sql + condition, sha256=sha256) for what, condition in conditions.items()}
    remedy = "Export the dataset again, and train from a release that has not learned from that text."
    return [f"It was trained on {pluralize(count, f'{what} job')}. {remedy}" for what, count in counts.items() if count]


def _read_job_ids(tx: Transaction, stage: str, pieces: list[str]) -> set[str]:
    if len(pieces) > limits.LINEAGE_PIECES:
        raise WorkupError("invalid_request", f"The {LINEAGE_FILE} of the {stage} adapter is too large.")
    try:
        return set(Lineage.model_validate_json(b"".join(blobs.get(tx, each) or b"" for each in pieces)).jobs)
    except ValidationError as error:
        raise WorkupError(
            "invalid_request", f"The {LINEAGE_FILE} of the {stage} adapter: {explain_validation_error(error)}"
        ) from None
