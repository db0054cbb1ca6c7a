"""Changes releases. Each change is planned on the catalog as it was read, and made whole with its ledger entries.

loading → ready → retired → loading        loading → refused → loading
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from workup.audit import entries
from workup.errors import WorkupError
from workup.stages import Definition
from workup.store import keys, ledger, releases
from workup.store.database import Database
from workup.store.records import moment, new_id
from workup.store.releases import Catalog, ReleaseRecord
from workup.types import INITIAL, ReleaseChange


@dataclass
class _Plan:
    records: list[ReleaseRecord] = field(default_factory=list)
    # Of the records that are new, whose pieces must be there.
    definitions: list[Definition] = field(default_factory=list)
    # Each has a ledger entry: what was done, to which release, and by whom.
    changes: list[tuple[Literal["add", "use", "retire"], ReleaseRecord, str]] = field(default_factory=list)
    drop: set[str] = field(default_factory=set)


def add(db: Database, name: str, definition: Definition, by: str) -> ReleaseRecord:
    """It is then `loading`, until the workers have judged it. To add the same again changes nothing."""

    def plan(catalog: Catalog) -> _Plan | None:
        known = catalog.records.get(name)
        if name == INITIAL and not known:
            raise WorkupError("release_exists", f"{INITIAL} is kept for the stage file that the workers started with.")
        if known and known.sha256 != definition.sha256 and (known.was_ready or known.state == "loading"):
            raise WorkupError("release_exists", f"The release {name} holds other stages, for good. Choose a new name.")
        if known and known.state in ("loading", "ready"):
            return None
        new = _record(
            name, definition, by, moment(db.now()), state="loading", was_ready=bool(known and known.was_ready)
        )
        return _Plan([new], [definition], drop=_freed(db, catalog, [new], definition.pieces) if known else set())

    return _apply(db, plan).records[name]


def accept(db: Database, judged: ReleaseRecord, warnings: list[str], initial: Definition | None) -> None:
    """With the first release, `initial` becomes one too, and the default. So no job's stages change yet."""

    def plan(catalog: Catalog) -> _Plan | None:
        if catalog.records.get(judged.name) != judged:
            return None
        ready, by = (
            judged.model_copy(update={"state": "ready", "was_ready": True, "warnings": warnings}),
            judged.created_by,
        )
        if catalog.default or not initial:
            return _Plan([ready], changes=[("add", ready, by)])
        before = judged.created_at - timedelta(milliseconds=1)
        first = _record(INITIAL, initial, by, before, state="ready", was_ready=True)
        return _Plan([first, ready], [initial], [("add", first, by), ("use", first, by), ("add", ready, by)])

    _apply(db, plan)


def refuse(db: Database, judged: ReleaseRecord, cause: str) -> None:
    refused = judged.model_copy(update={"state": "refused", "error": cause})
    _apply(db, lambda catalog: _Plan([refused]) if catalog.records.get(judged.name) == judged else None)
    free_files(db)


def use(db: Database, name: str, by: str) -> ReleaseRecord:
    def plan(catalog: Catalog) -> _Plan | None:
        return None if catalog.default == name else _Plan(changes=[("use", catalog.ready(name), by)])

    return _apply(db, plan).records[name]


def retire(db: Database, name: str, by: str) -> ReleaseRecord:
    """It takes no new job. Its files stay until those that it has accepted have ended."""

    def plan(catalog: Catalog) -> _Plan | None:
        if catalog.default == name:
            raise WorkupError("release_in_use", f"The release {name} is the default. Use another one first.")
        if (found := catalog.find(name)).state == "retired":
            return None
        retired = found.model_copy(update={"state": "retired"})
        return _Plan([retired], changes=[("retire", retired, by)])

    _apply(db, plan)
    return free_files(db).records[name]


def free_files(db: Database, known: Catalog | None = None) -> Catalog:
    """Deletes the files that only refused and retired releases hold, unless one of their jobs has still to end."""

    def plan(catalog: Catalog) -> _Plan | None:
        over = [each for each in catalog.records.values() if each.held and each.state in ("refused", "retired")]
        idle = [
            each.model_copy(update={"held": False}) for each in over if not db.redis.exists(keys.PINNED + each.name)
        ]
        return _Plan(idle, drop=_freed(db, catalog, idle, set())) if idle else None

    return _apply(db, plan, known)


def _freed(db: Database, catalog: Catalog, changed: list[ReleaseRecord], wanted: set[str]) -> set[str]:
    """The pieces that these releases held until now, and that no other holds."""
    others = {**catalog.records}
    before = [others.pop(each.name) for each in changed]
    return releases.held_pieces(db, before) - releases.held_pieces(db, list(others.values())) - wanted


def _record(name: str, definition: Definition, by: str, at: datetime, **state: Any) -> ReleaseRecord:
    stages = {"stages": list(definition.stages), **definition.model_dump(include={"chain", "chains"})}
    return ReleaseRecord(name=name, sha256=definition.sha256, created_at=at, created_by=by, **stages, **state)


def _apply(db: Database, make_plan: Callable[[Catalog], _Plan | None], known: Catalog | None = None) -> Catalog:
    while plan := make_plan(catalog := releases.read(db, known)):
        defaults = [{"default": record.name} for action, record, _ in plan.changes if action == "use"]
        arguments = {
            "records": {each.name: each.model_dump_json() for each in plan.records},
            "unjudged": [each.name for each in plan.records if each.state == "loading" or not each.held],
            "definitions": {each.sha256: each.model_dump_json(exclude_defaults=True) for each in plan.definitions},
            "hold": [piece for each in plan.definitions for piece in each.pieces],
            "drop": list(plan.drop),
            "state": {"version": new_id(), **next(iter(defaults), {})},
        }
        with db.ledger_turn:
            head = ledger.head(db)
            verdict = db.run(
                "release", version=catalog.version, head=head.count, entries=_entries(db, plan, head), **arguments
            )
        if verdict == "missing":
            raise WorkupError("pieces_missing", "Some pieces of its files were not sent, or have gone. Add it again.")
        if verdict == "done":
            return releases.read(db)
    return catalog


def _entries(db: Database, plan: _Plan, head: entries.Link) -> list[dict[str, str]]:
    now, made = moment(db.now()), []
    for action, record, by in plan.changes:
        facts = {"action": action, "release": record.name, "by": by}
        more = {"kind": "release", "job_id": None, "owner": by, "release_sha256": record.sha256}
        line, head = entries.append(head, now, facts | more)
        made.append({"line": line, "change": ReleaseChange.model_validate({**facts, "at": now}).model_dump_json()})
    return made
