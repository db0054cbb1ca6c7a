"""Releases, as callers see them."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from workup.types import limits
from workup.types.accounts import DisplayNames

RELEASE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
ReleaseName = Annotated[str, Field(pattern=f"^{RELEASE_NAME}$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# The name of the release that is made from the workers' own stage file.
INITIAL_RELEASE = "initial"


class ReleasePin(NamedTuple):
    """The release that a job runs on. It includes the hash, because after a restore a name may mean other stages."""

    name: str
    sha256: str


class Release(BaseModel):
    """A named, unchanging set of stages and adapters."""

    name: str = Field(description="The release's name.")
    sha256: str = Field(
        description="The hash of its stages, chains and adapter files. It appears in each job's receipt."
    )
    state: Literal["loading", "ready", "refused", "retired"] = Field(
        description="A release is `loading` until the workers have loaded it or refused it. Only a `ready` one "
        "accepts new jobs."
    )
    error: str | None = Field(default=None, description="Why the workers refused it.")
    warnings: list[str] = Field(
        default=[],
        description="Problems that did not stop it from loading, such as an adapter setting that is ignored.",
    )
    created_at: datetime = Field(description="When it was added.")
    created_by: str = Field(description="Who added it.")
    stages: list[str] = Field(description="The names of its stages.")
    chain: list[str] = Field(description="Its default stage chain.")
    chains: dict[str, list[str]] = Field(description="Its named stage chains.")
    trained_on: dict[str, int] = Field(
        default={}, description="How many jobs each stage's adapter was trained on, by stage."
    )

    @property
    def pin(self) -> ReleasePin:
        return ReleasePin(self.name, self.sha256)


class ReleaseLineage(BaseModel):
    jobs: dict[str, list[str]] = Field(
        description="The ids of the jobs that each stage's adapter was trained on, by stage."
    )


class ReleaseChange(BaseModel):
    action: Literal["add", "use", "retire"] = Field(description="What was done. `use` made the release the default.")
    release: str = Field(description="The release's name.")
    by: str = Field(description="Who made the change.")
    at: datetime = Field(description="When it was made.")


class Releases(BaseModel):
    default: str | None = Field(
        description="The release that new jobs run on. Null until the first worker has loaded its model."
    )
    releases: list[Release] = Field(description="Every release, oldest first.")
    history: list[ReleaseChange] = Field(
        description="Every change to the releases, oldest first. Each is also an entry in the ledger."
    )
    names: DisplayNames = {}


class PieceHashes(BaseModel):
    """A list of pieces. A piece is a chunk of an adapter's file, addressed by its hash."""

    sha256: list[Sha256] = Field(max_length=limits.RELEASE_PIECES, description="The hash of each piece.")
