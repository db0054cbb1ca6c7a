"""The caller of a request, and what each role may call."""

from collections.abc import Callable
from dataclasses import dataclass

from flask import g

from workup.errors import WorkupError
from workup.types import Role
from workup_api.http.router import Access

# For each `access` of a route but `open`: the roles that may call it, and what any other caller is told.
_WORKING: tuple[set[Role], str] = (
    {"user", "reviewer", "admin"},
    "An auditor may read the ledger and the access log only.",
)
_ALLOWED: dict[Access, tuple[set[Role], str]] = {
    "any_role": ({"user", "reviewer", "auditor", "admin"}, ""),
    "generation": _WORKING,
    "user": _WORKING,
    "reviewer": ({"reviewer", "admin"}, "This needs a reviewer's key, or an admin's."),
    "auditor": ({"auditor", "admin"}, "This covers everyone's jobs, so it needs an auditor's key, or an admin key."),
    "admin": ({"admin"}, "This needs an admin key."),
}


@dataclass(frozen=True)
class Caller:
    # The identity that is stored as an owner, a signer or a reader. `accounts.shown_name` gives the name to show.
    name: str
    # A key has one. A person has those of all their groups.
    roles: frozenset[Role]
    # What its rate limit is counted under.
    credential: str
    # False once its key has been revoked, or its session or token has ended.
    is_valid: Callable[[], bool] = lambda: True
    has_session: bool = False

    @property
    def admin(self) -> bool:
        return self.may("admin")

    @property
    def reviewer(self) -> bool:
        """May read, amend, sign and reject anyone's work-ups."""
        return self.may("reviewer")

    @property
    def scope(self) -> str | None:
        """The owner whose jobs this caller sees. None is everyone."""
        return None if self.admin else self.name

    def sees(self, owner: str) -> bool:
        return self.scope in (None, owner)

    def may(self, access: Access) -> bool:
        return not self.roles.isdisjoint(_ALLOWED[access][0])

    def require(self, access: Access) -> None:
        if not self.may(access):
            raise WorkupError("forbidden", _ALLOWED[access][1])

    def require_valid(self) -> None:
        """For a request that lasts, such as a stream."""
        if not self.is_valid():
            raise WorkupError("unauthorized", "The key was revoked, or the session or token has ended.")


def caller() -> Caller:
    found: Caller = g.caller
    return found
