"""Identifies each request's caller by a key, a token or a session, and checks the route's `access`."""

import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING

from flask import g, request

from workup.accounts import keys
from workup.audit.access import AccessLog
from workup.db import Database
from workup.errors import SetupError, WorkupError
from workup.jobs import DEFAULT_OWNER
from workup.system import local_key
from workup.types import Key, hash_text
from workup.types.accounts import ANONYMOUS
from workup_api.auth import origins
from workup_api.auth.callers import Caller
from workup_api.auth.environment import read_keys
from workup_api.auth.rate_limits import RateLimit
from workup_api.http import current_route
from workup_api.http.router import Access

if TYPE_CHECKING:
    from workup_api.auth.sign_on import SingleSignOn

_OPERATOR = Caller(DEFAULT_OWNER, frozenset({"admin"}), DEFAULT_OWNER)
# A separate owner, so that it shares neither idempotency keys nor the prefix cache with the local key.
_ANONYMOUS = Caller(ANONYMOUS, frozenset({"user"}), ANONYMOUS)
_LOCAL_KEY_HINT = " On the server, `workup keys local` prints one."


class Authenticator:
    def __init__(self, db: Database, access_log: AccessLog) -> None:
        """Raises `SetupError` for a mistake in the settings. It calls neither the database nor a provider."""
        self._db, self._access_log, self._settings = db, access_log, (settings := db.settings)
        self._environment = read_keys(settings)
        self._requests = RateLimit("WORKUP_RATE_LIMIT", settings.rate_limit, "rate_limited", "Requests with one key")
        self._failures = RateLimit(
            "WORKUP_FAILED_SIGN_IN_LIMIT",
            settings.failed_sign_in_limit,
            "too_many_failures",
            "The key or sign-in is not valid. Failures from one address",
        )
        self.sign_on: SingleSignOn | None = None
        if settings.oidc_issuer:
            # Imported here so that only an API with single sign-on loads its libraries.
            from workup_api.auth import sign_on

            self.sign_on = sign_on.SingleSignOn(db)
        elif settings.oidc_client_id or settings.oidc_roles:
            raise SetupError("Single sign-on needs WORKUP_OIDC_ISSUER too.")

    @property
    def configured_keys(self) -> list[Key]:
        """The keys that come from the environment or the data folder, and not from the database."""
        return [keys.LOCAL_KEY] if self._settings.uses_local_key else list(self._environment.values())

    def authenticate_request(self) -> None:
        route = current_route()
        # A view without a `Route` gets the default access. If there is no view, the response is a 404 or a 405.
        access: Access = route.access if route else "user" if request.endpoint else "any_role"
        if access == "open":
            return
        try:
            found = self._identify(access)
        except WorkupError as error:
            if error.code in ("unauthorized", "invalid_credentials"):
                self.record_failure(is_limited=error.code == "invalid_credentials")
                raise WorkupError("unauthorized", error.message) from None
            raise
        self._requests.count(found.credential)
        found.require(access)
        g.caller = found

    def record_failure(self, is_limited: bool = True) -> None:
        """Only failed requests count, so valid callers are not locked out by others behind the same proxy."""
        self._access_log.count_refusal()
        if is_limited:
            self._failures.count(request.remote_addr or "")

    def _identify(self, access: Access) -> Caller:
        """Raises `unauthorized` for a missing, expired or revoked credential.

        One that was never valid may be a guess, and raises `invalid_credentials`, which is rate limited.
        """
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        if given:
            found = self._caller_from_key(hashlib.sha256(given.encode("latin-1", "replace")).hexdigest())
            found = found or (self.sign_on.caller_from_token(given) if self.sign_on else None)
        else:
            found = self.sign_on.caller_from_session() if self.sign_on else None
        if found := found or self._caller_without_key(access):
            return found
        advice = _LOCAL_KEY_HINT if self._settings.uses_local_key else ""
        if given:
            raise WorkupError("invalid_credentials", f"The key is not valid.{advice}")
        raise WorkupError("unauthorized", f"This needs a key, sent as `Authorization: Bearer KEY`.{advice}")

    def _caller_from_key(self, digest: str) -> Caller | None:
        if key := self._environment.get(digest):
            return Caller(key.name, frozenset({key.role}), digest)
        if self._is_local_key(digest):
            return replace(_OPERATOR, credential=digest, is_valid=lambda: self._is_local_key(digest))
        if not (key := self._stored_key(digest)):
            return None
        if key.revoked_at:
            raise WorkupError("unauthorized", "The key has been revoked.")
        return Caller(key.name, frozenset({key.role}), digest, lambda: self._stored_key(digest) == key)

    def _is_local_key(self, digest: str) -> bool:
        """The file is read each time, so that replacing it takes effect at once."""
        key = local_key.read(self._settings.data_dir) if self._settings.uses_local_key else None
        return key is not None and hash_text(key) == digest

    def _stored_key(self, digest: str) -> Key | None:
        with self._db.read() as tx:
            return keys.find(tx, digest)

    def _caller_without_key(self, access: Access) -> Caller | None:
        is_off = self._settings.auth == "off"
        if not (is_off or (access == "generation" and self._has_only_the_local_key())):
            return None
        if not (self._settings.allow_network_without_key or origins.is_on_loopback()):
            return None
        origins.require_same_origin()
        return _OPERATOR if is_off else _ANONYMOUS

    def _has_only_the_local_key(self) -> bool:
        """A revoked key counts too, so that revoking the last key does not open the API."""
        if self._environment or self.sign_on:
            return False
        with self._db.read() as tx:
            return not keys.any_added(tx)
