"""Changes releases. Each change by an admin is a ledger entry.

loading → ready → retired → loading        loading → refused → loading
"""

import re
from typing import Any

from workup.audit import ledger
from workup.db import Transaction, blobs, new_id, to_datetime
from workup.errors import WorkupError
from workup.releases import catalog, lineage
from workup.releases.catalog import FIRST_ID, Catalog, ReleaseRecord
from workup.stages import ReleaseDefinition
from workup.types import INITIAL_RELEASE

_RESERVED_NAME = re.compile(rf"{INITIAL_RELEASE}(-[0-9a-f]{{12}})?")
_COLUMNS = {"id", "name", "sha256", "state"}


def follows_stage_file(tx: Transaction) -> bool:
    """Whether the workers' stage file still decides the default release. It does until an admin's first change."""
    sql = "SELECT count(*) FROM wu_release_changes"
    return not (tx.setting("default_release") and tx.value(sql))


def register(tx: Transaction, definition: ReleaseDefinition) -> None:
    """Makes a worker's own stage file the release `initial`, and the default.

    The previous `initial` is renamed after its hash, and keeps its jobs.
    """
    if not follows_stage_file(tx):
        return
    if current := catalog.read(tx).records.get(INITIAL_RELEASE):
        if current.sha256 == definition.sha256:
            return
        save(tx, current, name=_name_by_hash(current.sha256))
    _save_stage_file(tx, definition, INITIAL_RELEASE)
    tx.set_setting("default_release", INITIAL_RELEASE)


def register_alternative(tx: Transaction, definition: ReleaseDefinition) -> None:
    """Registers the stage file of a worker that cannot load the default release.

    An admin can then make it the default, even if `add` would refuse its adapters.
    """
    if not catalog.read(tx).ready_with_hash(definition.sha256):
        _save_stage_file(tx, definition, _name_by_hash(definition.sha256))


def add(tx: Transaction, name: str, definition: ReleaseDefinition, by: str) -> ReleaseRecord:
    """Adds a release, which is `loading` until the workers have validated it. Adding it again changes nothing."""
    known = (records := catalog.read(tx).records).get(name)
    if not known and _RESERVED_NAME.fullmatch(name):
        raise WorkupError("release_exists", f"{name} is reserved for a worker's own stage file. Choose another name.")
    if known and known.sha256 != definition.sha256 and (known.was_ready or known.state == "loading"):
        raise WorkupError("release_exists", f"The release {name} already has other stages. Choose a new name.")
    if known and known.state in ("loading", "ready"):
        return known
    if known:
        _unclaim_files(tx, [known], keep=definition.pieces)
    _claim_files(tx, definition)
    new = _new_record(tx, known.id if known else _next_id(records), name, definition, by)
    tx.run("DELETE FROM wu_verdicts WHERE release_id = :id", id=new.id)
    return save(tx, new, was_ready=bool(known and known.was_ready), trained_on=lineage.record(tx, definition))


def accept(tx: Transaction, record: ReleaseRecord, warnings: list[str]) -> None:
    if catalog.read(tx).records.get(record.name) == record:
        warnings = warnings + lineage.warnings(tx, record.sha256)
        _append_ledger_entries(
            tx, "add", save(tx, record, state="ready", was_ready=True, warnings=warnings), record.created_by
        )


def refuse(tx: Transaction, record: ReleaseRecord, cause: str) -> None:
    if catalog.read(tx).records.get(record.name) == record:
        save(tx, record, state="refused", error=cause)
        free_files(tx)


def use(tx: Transaction, name: str, by: str) -> ReleaseRecord:
    found = (known := catalog.read(tx)).ready(name)
    if known.default != name or follows_stage_file(tx):
        _append_ledger_entries(tx, "use", found, by)
        tx.set_setting("default_release", name)
        tx.set_setting("releases_version", new_id())
    return found


def retire(tx: Transaction, name: str, by: str) -> ReleaseRecord:
    """Stops a release from taking new jobs. Its files stay until the jobs that it has accepted have ended."""
    found = (known := catalog.read(tx)).find(name)
    if known.default == name:
        raise WorkupError("release_in_use", f"The release {name} is the default. Use another one first.")
    if found.state != "retired":
        found = save(tx, found, state="retired")
        # Retiring an earlier stage file or a refused release does not count as an admin's choice of default.
        if not follows_stage_file(tx):
            _append_ledger_entries(tx, "retire", found, by)
        free_files(tx)
    return found


def with_unused_files(tx: Transaction, known: Catalog) -> list[ReleaseRecord]:
    """Returns the refused and retired releases that still have files, but no unfinished job or interview."""
    over = [each for each in known.records.values() if each.has_files and each.state in ("refused", "retired")]
    sql = """
        SELECT release_id FROM wu_jobs WHERE status IN ('waiting', 'queued', 'running')
        UNION SELECT w.release_id FROM wu_workups w JOIN wu_steps s ON s.workup_id = w.id AND s.is_current
        JOIN wu_jobs j ON j.id = s.job_id AND j.stage = w.awaited WHERE w.status = 'needs_input'"""
    busy = tx.column(sql) if over else []
    return [each for each in over if each.id not in busy]


def free_files(tx: Transaction) -> None:
    if idle := with_unused_files(tx, catalog.read(tx)):
        _unclaim_files(tx, idle, keep=set())
        for record in idle:
            save(tx, record, has_files=False)
            tx.run("DELETE FROM wu_verdicts WHERE release_id = :id", id=record.id)


def save(tx: Transaction, record: ReleaseRecord, **changes: Any) -> ReleaseRecord:
    record = record.model_copy(update=changes)
    tx.run("DELETE FROM wu_releases WHERE id = :id", id=record.id)
    tx.insert("wu_releases", **record.model_dump(include=_COLUMNS), details=record.model_dump_json(exclude=_COLUMNS))
    tx.set_setting("releases_version", new_id())
    return record


def _save_stage_file(tx: Transaction, definition: ReleaseDefinition, name: str) -> None:
    """A stage file that was registered before keeps its release id, and therefore its jobs."""
    records = catalog.read(tx).records
    _claim_files(tx, definition)
    if not (record := records.get(_name_by_hash(definition.sha256))):
        is_first = all(each.id != FIRST_ID for each in records.values())
        record = _new_record(tx, FIRST_ID if is_first else _next_id(records), name, definition, "worker")
    record.trained_on = lineage.record(tx, definition)
    save(tx, record, name=name, state="ready", was_ready=True, has_files=True, from_start=True)


def _claim_files(tx: Transaction, definition: ReleaseDefinition) -> None:
    if blobs.missing(tx, definition.pieces):
        raise WorkupError("pieces_missing", "Some chunks of the release's files are missing. Add it again.")
    blobs.claim(tx, definition.pieces)
    tx.run(
        "INSERT INTO wu_definitions VALUES (:sha256, :text) ON CONFLICT (sha256) DO UPDATE SET definition = :text",
        sha256=definition.sha256,
        text=definition.model_dump_json(exclude_defaults=True),
    )


def _unclaim_files(tx: Transaction, records: list[ReleaseRecord], keep: set[str]) -> None:
    others = [each for each in catalog.read(tx).records.values() if each not in records]
    blobs.unclaim(tx, catalog.referenced_blobs(tx, records) - catalog.referenced_blobs(tx, others) - keep)


def _append_ledger_entries(tx: Transaction, action: str, record: ReleaseRecord, by: str) -> None:
    """Records a change in the ledger.

    An admin's first change also records the stage file that was in use until then.
    """
    changes = [(action, record)]
    if follows_stage_file(tx) and (initial := catalog.read(tx).records.get(INITIAL_RELEASE)):
        changes = [("add", initial), ("use", initial), *([] if record == initial else changes)]
    for done, release in changes:
        facts = {"action": done, "release": release.name, "release_sha256": release.sha256, "by": by}
        seq = ledger.append(tx, {"kind": "release", "job_id": None, "owner": by, **facts})
        tx.insert("wu_release_changes", ledger_seq=seq)


def _new_record(tx: Transaction, release_id: int, name: str, definition: ReleaseDefinition, by: str) -> ReleaseRecord:
    return ReleaseRecord(
        id=release_id,
        name=name,
        sha256=definition.sha256,
        state="loading",
        created_at=to_datetime(tx.now),
        created_by=by,
        stages=list(definition.stages),
        **definition.model_dump(include={"chain", "chains", "on_vllm"}),
    )


def _next_id(records: dict[str, ReleaseRecord]) -> int:
    return max([FIRST_ID, *(each.id for each in records.values())]) + 1


def _name_by_hash(sha256: str) -> str:
    return f"{INITIAL_RELEASE}-{sha256[:12]}"
