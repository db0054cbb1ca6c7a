"""API keys, people, their roles, and the summary of who read what."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Role = Literal["user", "reviewer", "auditor", "admin"]
KEY_NAME = r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}"
# The owner of the jobs that are submitted with no key.
ANONYMOUS = "anonymous"
DisplayNames = Annotated[
    dict[str, str],
    Field(
        description="The display name of each single sign-on identity in this object. Absent if there are none.",
        exclude_if=lambda value: not value,
    ),
]


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(description="The key's name, which appears as the owner of its jobs and in its signatures.")
    role: Role = Field(
        default="user",
        description="What the key may do. A `user` submits jobs, a `reviewer` also signs, amends and rejects, an "
        "`auditor` reads the ledger and the access log, and an `admin` may do everything.",
    )
    additional: bool = Field(
        default=False,
        description="Allow a second key with this name, so that the first can be replaced without downtime.",
    )

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if not re.fullmatch(KEY_NAME, name):
            raise ValueError(
                "a key's name has up to 64 letters, digits, dots, @, _ and -, with a letter or digit first"
            )
        if name == ANONYMOUS:
            raise ValueError("this name is reserved for callers with no key")
        return name


class Key(BaseModel):
    """The details of an API key. The secret itself is never stored."""

    id: str | None = Field(default=None, description="The key's id. Only a key that is stored in the database has one.")
    name: str = Field(description="The name that appears as the owner of its jobs and in its signatures.")
    role: Role = Field(description="What the key may do.")
    source: Literal["database", "environment", "local"] = Field(
        default="database",
        description="Where the key is defined. `local` is the key that is generated in the data folder.",
    )
    created_at: datetime | None = Field(default=None, description="When it was added.")
    created_by: str | None = Field(default=None, description="Who added it.")
    revoked_at: datetime | None = Field(default=None, description="When it was revoked. Null while it works.")
    revoked_by: str | None = Field(default=None, description="Who revoked it.")


class NewKey(Key):
    key: str = Field(repr=False, description="The secret. It is shown only in this response.")


class Keys(BaseModel):
    items: list[Key] = Field(description="The keys.")
    names: DisplayNames = {}


class Person(BaseModel):
    """Someone who has used single sign-on."""

    identity: str = Field(
        description="The id that `owner`, `by` and `reader` fields use for this person. It is derived from the issuer "
        "and the subject."
    )
    name: str = Field(description="The display name that the identity provider last gave.")
    issuer: str = Field(description="The identity provider's OpenID Connect issuer.")
    subject: str = Field(description="The person's id at the identity provider.")
    sessions: int = Field(description="How many browsers are signed in.")


class People(BaseModel):
    items: list[Person] = Field(description="Everyone who has used single sign-on.")


class AccessSummary(BaseModel):
    """One download, or a series of one person's views with less than 30 minutes between them."""

    reader: str = Field(description="The key's name or the person's identity.")
    name: str = Field(description="The reader's display name.")
    action: Literal["view", "download", "unknown"] = Field(
        description="`unknown` means that an earlier version logged a read of a job's evidence, which may have been a "
        "view or a download."
    )
    first_at: datetime = Field(description="The time of the first read.")
    last_at: datetime = Field(description="The time of the last read.")
    workups: list[str] = Field(
        description="The ids of the work-ups whose text was read, which may include reruns and replays."
    )
    jobs: list[str] = Field(description="The ids of the jobs whose text was read.")
    via: list[str] = Field(description="The routes that were called.")
    entries: list[int] = Field(description="The `seq` of each of its entries in the access log.")
