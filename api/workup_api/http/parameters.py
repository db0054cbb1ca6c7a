"""Query strings that several routes take."""

from pydantic import BaseModel, ConfigDict, Field

from workup.types import Group, ReleaseName, limits


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Wait(Query):
    wait: float = Field(
        0,
        ge=0,
        description=f"Seconds to wait until it stops. More than {limits.WAIT_SECONDS} is that.",
    )

    @property
    def seconds(self) -> float:
        return min(self.wait, limits.WAIT_SECONDS)


class Paging(Query):
    cursor: int | None = Field(None, ge=0, le=limits.EXACT_INTEGER, description="The last page's `next_cursor`.")
    limit: int = Field(50, ge=1, le=limits.PAGE)


class Listing(Paging):
    group: Group | None = None
    release: ReleaseName | None = None
