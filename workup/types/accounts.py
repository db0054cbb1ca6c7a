"""Keys, people and their roles, and who read what."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Role = Literal["user", "reviewer", "auditor", "admin"]
KEY_NAME = r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}"
# The owner of the jobs that are submitted with no key.
ANONYMOUS = "anonymous"
Names = Annotated[
    dict[str, str],
    Field(
        description="The name to show for each identity in here that belongs to single sign-on. Absent if none does.",
        exclude_if=lambda value: not value,
    ),
]


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(description="The owner of the key's jobs, and its name in signatures.")
    role: Role = "user"
    additional: bool = Field(default=False, description="Allow a second key of this name, to replace the first.")

    @field_validator("name")
    @classmethod
    def _is_usable(cls, name: str) -> str:
        if not re.fullmatch(KEY_NAME, name):
            raise ValueError(
                "a key's name has up to 64 letters, digits, dots, @, _ and -, with a letter or digit first"
            )
        if name == ANONYMOUS:
            raise ValueError("this name is reserved for callers with no key")
        return name


class Key(BaseModel):
    """What is known of a key. The key itself is not stored."""

    id: str | None = Field(default=None, description="Only a key in the database has one.")
    name: str
    role: Role
    source: Literal["database", "environment", "local"] = "database"
    created_at: datetime | None = None
    created_by: str | None = None
    revoked_at: datetime | None = None
    revoked_by: str | None = None


class NewKey(Key):
    key: str = Field(repr=False, description="It is shown only this once.")


class Keys(BaseModel):
    items: list[Key]
    names: Names = {}


class Person(BaseModel):
    """Someone who has used single sign-on."""

    identity: str = Field(description="What `owner`, `by` and `reader` hold. It follows from the issuer and subject.")
    name: str = Field(description="As the provider last gave it.")
    issuer: str
    subject: str
    sessions: int = Field(description="How many browsers are signed in.")


class People(BaseModel):
    items: list[Person]


class Occasion(BaseModel):
    """One download, or one person's views with less than 30 minutes between them."""

    reader: str
    name: str = Field(description="The reader's name, to show.")
    action: Literal["view", "download", "unknown"] = Field(
        description="`unknown` is an earlier version's read of a job's evidence, which may have been either."
    )
    first_at: datetime
    last_at: datetime
    workups: list[str] = Field(description="Those whose text was read, which may be reruns and replays.")
    jobs: list[str]
    via: list[str] = Field(description="The routes that were called.")
    entries: list[int] = Field(description="The `seq` of each of its entries in the access log.")
