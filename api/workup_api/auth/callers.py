"""The caller of a request, and what each role may call."""

from collections.abc import Callable
from dataclasses import dataclass

from flask import g

from workup.errors import WorkupError
from workup.types import Role
from workup_api.http.router import Access

# For each `access` except `open`: the roles that may call the route, and the error for any other caller.
_NON_AUDITORS: tuple[set[Role], str] = (
    {"user", "reviewer", "admin"},
    "An auditor may read the ledger and the access log only.",
)
_ALLOWED: dict[Access, tuple[set[Role], str]] = {
    "any_role": ({"user", "reviewer", "auditor", "admin"}, ""),
    "generation": _NON_AUDITORS,
    "user": _NON_AUDITORS,
    "reviewer": ({"reviewer", "admin"}, "This needs a reviewer's key, or an admin's."),
    "auditor": ({"auditor", "admin"}, "This covers everyone's jobs, so it needs an auditor's key, or an admin key."),
    "admin": ({"admin"}, "This needs an admin key."),
}


@dataclass(frozen=True)
class Caller:
    # The identity that is stored as an owner, a signer or a reader. `accounts.shown_name` gives the name to show.
    name: str
    # A key has one role. A person has the roles of all their groups.
    roles: frozenset[Role]
    # The key under which the rate limit counts this caller's requests.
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
    def owner_filter(self) -> str | None:
        """The owner whose jobs this caller sees, or None for an admin, who sees everyone's."""
        return None if self.admin else self.name

    def can_see(self, owner: str) -> bool:
        return self.owner_filter in (None, owner)

    def may(self, access: Access) -> bool:
        return not self.roles.isdisjoint(_ALLOWED[access][0])

    def require(self, access: Access) -> None:
        if not self.may(access):
            raise WorkupError("forbidden", _ALLOWED[access][1])

    def require_valid(self) -> None:
        """Long requests, such as streams, call this repeatedly."""
        if not self.is_valid():
            raise WorkupError("unauthorized", "The key was revoked, or the session or token has ended.")


def caller() -> Caller:
    found: Caller = g.caller
    return found
