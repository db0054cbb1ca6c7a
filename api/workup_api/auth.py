"""Who is calling, and whether they may."""

import hashlib
import hmac
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from flask import g, request

from workup.audit.access import AccessLog
from workup.errors import SetupError, WorkupError
from workup.jobs import DEFAULT_OWNER
from workup.system import Settings, is_loopback
from workup_api.http import current_route

_NAMED_KEY = re.compile(r"([A-Za-z0-9][A-Za-z0-9._@-]{0,63}):([^:\s]+)(?::(admin|reviewer))?")


@dataclass(frozen=True)
class Caller:
    name: str
    admin: bool
    # May read, amend, sign and reject anyone's work-ups. An admin may too.
    reviewer: bool

    @property
    def scope(self) -> str | None:
        """The owner whose jobs this caller sees. None is everyone."""
        return None if self.admin else self.name

    def sees(self, owner: str) -> bool:
        return self.scope in (None, owner)


_OPERATOR = Caller(DEFAULT_OWNER, admin=True, reviewer=True)


def caller() -> Caller:
    found: Caller = g.caller
    return found


def read_keys(settings: Settings) -> dict[bytes, Caller]:
    """By the hash of each key, so that a comparison's time shows neither a key nor its length."""
    keys = {_digest(settings.remote_api_key.get_secret_value().encode()): _OPERATOR} if settings.remote_api_key else {}
    listed = settings.api_keys.get_secret_value().replace(",", " ").split() if settings.api_keys else []
    for place, item in enumerate(listed, 1):
        if not (found := _NAMED_KEY.fullmatch(item)):
            raise SetupError(f"WORKUP_API_KEYS: item {place} is not NAME:KEY, NAME:KEY:reviewer or NAME:KEY:admin.")
        if (digest := _digest(found[2].encode())) in keys:
            raise SetupError(f"WORKUP_API_KEYS: the key of {found[1]} is used twice. Give each its own.")
        keys[digest] = Caller(found[1], admin=found[3] == "admin", reviewer=bool(found[3]))
    return keys


class Authenticator:
    def __init__(self, settings: Settings, access_log: AccessLog) -> None:
        self._access_log = access_log
        self._keys = read_keys(settings)
        self._network_allowed = settings.allow_network_without_key

    def admit(self) -> None:
        route = current_route()
        access = route.access if route else "key"
        if not self._keys:
            self._check_place(is_open=access == "open")
            g.caller = _OPERATOR
        elif access != "open":
            g.caller = self._identify()
            if access == "admin" and not g.caller.admin:
                raise WorkupError("forbidden", "This covers everyone's jobs, so it needs an admin key.")
            if access == "reviewer" and not g.caller.reviewer:
                raise WorkupError("forbidden", "This needs a reviewer's key, or an admin's.")

    def _identify(self) -> Caller:
        scheme, _, key = request.headers.get("Authorization", "").partition(" ")
        given = _digest(key.strip().encode("latin-1", "replace"))
        found = [holder for digest, holder in self._keys.items() if hmac.compare_digest(digest, given)]
        if scheme.lower() != "bearer" or not found:
            self._access_log.note_refusal()
            raise WorkupError("unauthorized", "unauthorized")
        return found[0]

    def _check_place(self, is_open: bool) -> None:
        """With no key, a browser would lend its reach to any page. The Host check stops a name rebound to loopback."""
        headers = request.headers
        if not self._network_allowed:
            forwarded = "Forwarded" in headers or "X-Forwarded-For" in headers
            host = urlsplit(f"//{request.host}").hostname or ""
            if forwarded or not (is_loopback(request.remote_addr or "") and is_loopback(host)):
                raise WorkupError("forbidden", "With no API key set, only requests on loopback are served.")
        foreign = "Origin" in headers and headers["Origin"].partition("://")[2] != request.host
        if not is_open and (foreign or headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")):
            raise WorkupError("forbidden", "With no API key set, requests from other sites' pages are refused.")


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
