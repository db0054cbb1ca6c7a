"""Releases, as callers see them."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from workup.types import limits
from workup.types.accounts import Names

RELEASE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
ReleaseName = Annotated[str, Field(pattern=f"^{RELEASE_NAME}$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# The release of the workers' own stage file.
INITIAL = "initial"


class Pin(NamedTuple):
    """The release that a job runs on. After a restore a name may stand for other stages, so the hash goes with it."""

    name: str
    sha256: str


class Release(BaseModel):
    name: str
    sha256: str = Field(description="Over its stages, its chains and its adapters' files. It is in each receipt.")
    state: Literal["loading", "ready", "refused", "retired"]
    error: str | None = Field(default=None, description="Why it was refused.")
    warnings: list[str] = Field(default=[], description="Such as a setting of an adapter that is ignored.")
    created_at: datetime
    created_by: str
    stages: list[str]
    chain: list[str] = Field(description="The chain of a work-up that names none.")
    chains: dict[str, list[str]]
    trained_on: dict[str, int] = Field(
        default={}, description="By stage: how many jobs `workup train` gave its adapter."
    )

    @property
    def pin(self) -> Pin:
        return Pin(self.name, self.sha256)


class ReleaseLineage(BaseModel):
    jobs: dict[str, list[str]] = Field(description="By stage: the ids of the jobs that its adapter was trained on.")


class ReleaseChange(BaseModel):
    action: Literal["add", "use", "retire"]
    release: str
    by: str
    at: datetime


class Releases(BaseModel):
    default: str | None = Field(description="What new jobs run on. Null until a first worker has loaded its model.")
    releases: list[Release] = Field(description="Oldest first.")
    history: list[ReleaseChange] = Field(description="Oldest first. Each is an entry of the ledger too.")
    names: Names = {}


class Pieces(BaseModel):
    """Parts of adapters' files, by their hashes."""

    sha256: list[Sha256] = Field(max_length=limits.RELEASE_PIECES)
