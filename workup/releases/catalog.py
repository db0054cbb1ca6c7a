"""Reads the releases, and decides which one a job runs on. `changes` writes them."""

import json
from dataclasses import dataclass

from pydantic import BaseModel

from workup.db import Transaction
from workup.errors import JobError, WorkupError
from workup.stages import ReleaseDefinition
from workup.types import BASE, INITIAL_RELEASE, Release, ReleaseChange, ReleasePin

# The id that the first worker's stage file will get. Work that is submitted before then is already pinned to it.
FIRST_ID = 1


class ReleaseRecord(Release):
    id: int
    # The release has been ready, so jobs may have run on it, and its name can never be reused for other stages.
    was_ready: bool = False
    # The database still stores the release's adapter files.
    has_files: bool = True
    # The release is a stage file that a worker started with, and was not added by an admin.
    from_start: bool = False
    on_vllm: bool = False

    @property
    def shown(self) -> Release:
        return Release(**self.model_dump(include=set(Release.model_fields)))


class LoadVerdict(BaseModel):
    """The result of one worker's attempt to load a release."""

    # The worker has started loading the release, and has not finished.
    pending: bool = False
    error: str | None = None
    warnings: list[str] = []
    # The worker started with these stages, so its manifest describes them.
    is_own: bool = False


@dataclass(frozen=True)
class Catalog:
    """A snapshot of all the releases."""

    # A token that is replaced whenever the catalog changes.
    change_id: str | None
    # None until the first worker has loaded its model.
    default: str | None
    records: dict[str, ReleaseRecord]

    def find(self, name: str) -> ReleaseRecord:
        if name not in self.records:
            raise WorkupError("release_not_found", "There is no release of this name. See `workup release list`.")
        return self.records[name]

    def ready(self, name: str) -> ReleaseRecord:
        found = self.find(name)
        if found.state == "retired":
            raise WorkupError("release_gone", f"The release {name} was retired. Add it again, or name another.")
        if found.state != "ready":
            how = "is still loading" if found.state == "loading" else f"was refused: {found.error}"
            raise WorkupError("release_not_ready", f"The release {name} {how.rstrip('.')}.")
        return found

    def pin(self, name: str | None) -> ReleasePin | None:
        """Chooses a new job's release: the named one, or else the default. Returns None before any release exists."""
        name = name or self.default
        return self.ready(name).pin if name else None

    def require_stage(self, pin: ReleasePin | None, stage: str) -> None:
        """Refuses a stage that an added release lacks.

        A worker's own stage file is left to `check_request`, whose error names the variable to set.
        """
        if pin and not (found := self.find(pin.name)).from_start and stage not in (stages := [BASE, *found.stages]):
            raise JobError("no_adapter", f"The release {pin.name} has no such stage. Choose from {', '.join(stages)}.")

    def ready_with_hash(self, sha256: str) -> list[ReleasePin]:
        return [each.pin for each in self.records.values() if (each.sha256, each.state) == (sha256, "ready")]

    def equivalent_to(self, earlier: ReleasePin | None) -> ReleasePin | None:
        """Finds a ready release with the same hash as `earlier`, under any name, for a replay or a resume."""
        if earlier is None:
            return self.pin(INITIAL_RELEASE if INITIAL_RELEASE in self.records else None)
        if not (alike := self.ready_with_hash(earlier.sha256)):
            message = f"It ran on the release {earlier.name}, which was retired or is not on this server."
            raise WorkupError("release_gone", f"{message} Add it again, or name another in `release`.")
        return earlier if earlier in alike else alike[0]


def read(tx: Transaction, known: Catalog | None = None) -> Catalog:
    """Reads the catalog. If nothing has changed since `known` was read, it returns `known` after one small query."""
    change_id = tx.setting("releases_version")
    if known and known.change_id == change_id:
        return known
    rows = tx.rows("SELECT * FROM wu_releases")
    records = sorted((ReleaseRecord(**json.loads(row.pop("details")), **row) for row in rows), key=_creation_order)
    return Catalog(change_id, tx.setting("default_release"), {each.name: each for each in records})


def id_for_new_work(tx: Transaction, pin: ReleasePin | None) -> int:
    """Looks up `pin` again, because its release may have been retired or renamed since the caller chose it."""
    if pin is None:
        sql = "SELECT id FROM wu_releases WHERE name = :name"
        return int(tx.value(sql, name=tx.setting("default_release") or "") or FIRST_ID)
    sql = "SELECT id FROM wu_releases WHERE sha256 = :sha256 AND state = 'ready' ORDER BY name = :name DESC"
    if (found := tx.value(sql, name=pin.name, sha256=pin.sha256)) is None:
        raise WorkupError("release_gone", f"The release {pin.name} has just been retired. Name another.")
    return int(found)


def definition(tx: Transaction, pin: ReleasePin) -> ReleaseDefinition:
    stored = tx.value("SELECT definition FROM wu_definitions WHERE sha256 = :sha256", sha256=pin.sha256)
    if not stored or (found := ReleaseDefinition.model_validate_json(stored)).sha256 != pin.sha256:
        raise WorkupError("release_gone", f"The stages of the release {pin.name} are not stored, or were changed.")
    return found


def referenced_blobs(tx: Transaction, records: list[ReleaseRecord]) -> set[str]:
    hashes = list({each.sha256 for each in records if each.has_files})
    stored = tx.column("SELECT definition FROM wu_definitions WHERE sha256 IN :hashes", hashes=hashes)
    return {piece for text in stored for piece in ReleaseDefinition.model_validate_json(text).pieces}


def history(tx: Transaction) -> list[ReleaseChange]:
    lines = tx.column("SELECT line FROM wu_release_changes JOIN wu_ledger ON seq = ledger_seq ORDER BY ledger_seq")
    return [ReleaseChange(**entry, at=entry["time"]) for entry in map(json.loads, lines)]


def set_verdict(tx: Transaction, release_id: int, worker: str, verdict: LoadVerdict | None) -> None:
    """Stores a worker's verdict on a release. With None, the verdict is deleted."""
    tx.run("DELETE FROM wu_verdicts WHERE release_id = :id AND worker = :worker", id=release_id, worker=worker)
    if verdict:
        tx.insert("wu_verdicts", release_id=release_id, worker=worker, verdict=verdict)


def drop_old_verdicts(tx: Transaction, starting: str) -> None:
    """Deletes the verdicts of stopped workers, including an earlier worker with the name `starting`.

    Verdicts on a release that is still loading are kept, because they show whether it crashed a worker.
    """
    sql = """
        DELETE FROM wu_verdicts WHERE (worker = :worker OR worker NOT IN (SELECT name FROM wu_workers))
        AND release_id NOT IN (SELECT id FROM wu_releases WHERE state = 'loading')"""
    tx.run(sql, worker=starting)


def verdicts(tx: Transaction, release_id: int) -> dict[str, LoadVerdict]:
    """Returns each worker's verdict on a release, including those of workers that have stopped."""
    rows = tx.rows("SELECT worker, verdict FROM wu_verdicts WHERE release_id = :id", id=release_id)
    return {row["worker"]: LoadVerdict.model_validate_json(row["verdict"]) for row in rows}


def started_with(tx: Transaction, worker: str) -> list[str]:
    """Returns the names of the ready releases that are identical to this worker's own stage file."""
    sql = """
        SELECT name, verdict FROM wu_verdicts JOIN wu_releases ON id = release_id
        WHERE worker = :worker AND state = 'ready' ORDER BY id"""
    return [
        row["name"] for row in tx.rows(sql, worker=worker) if LoadVerdict.model_validate_json(row["verdict"]).is_own
    ]


def _creation_order(record: ReleaseRecord) -> tuple[object, int]:
    return record.created_at, record.id
