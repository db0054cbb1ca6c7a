"""Reads the releases, and decides which one a job runs on. `release_changes` writes them."""

from dataclasses import dataclass

from pydantic import BaseModel

from workup.errors import JobError, WorkupError
from workup.stages import Definition
from workup.store import keys
from workup.store.database import Database
from workup.types import BASE, Pin, Release, ReleaseChange


class ReleaseRecord(Release):
    # Jobs may have run on it, so its name never stands for other stages.
    was_ready: bool = False
    # Redis keeps its files for it.
    held: bool = True

    @property
    def shown(self) -> Release:
        return Release(**self.model_dump(include=set(Release.model_fields)))


class Verdict(BaseModel):
    """What a worker found when it loaded a release."""

    # It has begun, and has not yet found anything.
    pending: bool = False
    error: str | None = None
    warnings: list[str] = []


@dataclass(frozen=True)
class Catalog:
    """Every release at one moment."""

    version: str
    default: str | None
    records: dict[str, ReleaseRecord]

    def find(self, name: str) -> ReleaseRecord:
        if name not in self.records:
            raise WorkupError("release_not_found", "There is no release of this name. `workup release list` has them.")
        return self.records[name]

    def ready(self, name: str) -> ReleaseRecord:
        found = self.find(name)
        if found.state == "retired":
            raise WorkupError("release_gone", f"The release {name} was retired. Add it again, or name another.")
        if found.state != "ready":
            how = "is still loading" if found.state == "loading" else f"was refused: {found.error}"
            raise WorkupError("release_not_ready", f"The release {name} {how.rstrip('.')}.")
        return found

    def pin(self, name: str | None) -> Pin | None:
        """For a new job: the release that it names, else the default, if there is one."""
        name = name or self.default
        return self.ready(name).pin if name else None

    def require_stage(self, pin: Pin | None, stage: str) -> None:
        if pin and stage not in (stages := [BASE, *self.find(pin.name).stages]):
            raise JobError("no_adapter", f"The release {pin.name} has no such stage. Choose from {', '.join(stages)}.")

    def same_as(self, earlier: Pin | None) -> Pin | None:
        """For a replay or a resume. A release with the same hash is the same, under whatever name."""
        if earlier is None:
            return None
        alike = [each.pin for each in self.records.values() if (each.sha256, each.state) == (earlier.sha256, "ready")]
        if not alike:
            message = f"It ran on the release {earlier.name}, which was retired or is not on this server."
            raise WorkupError("release_gone", f"{message} Add that again, or name another in `release`.")
        return earlier if earlier in alike else alike[0]


def read(db: Database, known: Catalog | None = None) -> Catalog:
    """If nothing has changed since `known`, that is returned, at the cost of one small read."""
    if known and known.version == (db.redis.hget(keys.RELEASE_STATE, "version") or ""):
        return known
    state, stored = db.redis.pipeline().hgetall(keys.RELEASE_STATE).hgetall(keys.RELEASES).execute()
    records = sorted(map(ReleaseRecord.model_validate_json, stored.values()), key=lambda each: each.created_at)
    return Catalog(state.get("version", ""), state.get("default"), {each.name: each for each in records})


def definition(db: Database, pin: Pin) -> Definition:
    stored = db.redis.hget(keys.DEFINITIONS, pin.sha256)
    if not stored or (found := Definition.model_validate_json(stored)).sha256 != pin.sha256:
        raise WorkupError("release_gone", f"The stages of the release {pin.name} are not in Redis, or were changed.")
    return found


def held_pieces(db: Database, records: list[ReleaseRecord]) -> set[str]:
    hashes = list({each.sha256 for each in records if each.held})
    stored = db.redis.hmget(keys.DEFINITIONS, hashes) if hashes else []
    return {piece for text in stored if text for piece in Definition.model_validate_json(text).pieces}


def history(db: Database) -> list[ReleaseChange]:
    return [ReleaseChange.model_validate_json(each) for each in db.redis.lrange(keys.RELEASE_HISTORY, 0, -1)]


def tell(db: Database, name: str, worker: str, verdict: Verdict | None) -> None:
    """None takes the worker's verdict back."""
    if verdict:
        db.redis.hset(keys.VERDICTS + name, worker, verdict.model_dump_json())
    else:
        db.redis.hdel(keys.VERDICTS + name, worker)


def verdicts(db: Database, name: str) -> dict[str, Verdict]:
    """By worker, gone ones too."""
    return {
        worker: Verdict.model_validate_json(each) for worker, each in db.redis.hgetall(keys.VERDICTS + name).items()
    }
