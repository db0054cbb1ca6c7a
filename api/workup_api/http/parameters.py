"""Query strings that several routes take."""

from pydantic import BaseModel, ConfigDict, Field

from workup.types import Group, ReleaseName, limits


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class WaitQuery(Query):
    wait: float = Field(
        0,
        ge=0,
        description="How many seconds to wait for it to end or to need a person. "
        f"The longest wait is {limits.WAIT_SECONDS} seconds, and a larger value is reduced to that.",
    )

    @property
    def seconds(self) -> float:
        return min(self.wait, limits.WAIT_SECONDS)


class PageQuery(Query):
    cursor: int | None = Field(
        None,
        ge=0,
        le=limits.EXACT_INTEGER,
        description="The previous page's `next_cursor`. Omit it for the first page.",
    )
    limit: int = Field(50, ge=1, le=limits.PAGE_SIZE, description="The most items on a page.")


class ListQuery(PageQuery):
    group: Group | None = Field(None, description="Only those submitted with this group.")
    release: ReleaseName | None = Field(None, description="Only those on this release.")
