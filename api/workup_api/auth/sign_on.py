"""Single sign-on: turns the provider's claims into callers, and keeps a browser's session in a cookie."""

import secrets
import time
from typing import Literal, get_args
from urllib.parse import quote, unquote, urlsplit

from flask import Response, request

from workup.accounts import people, sessions
from workup.db import Database
from workup.errors import SetupError, WorkupError
from workup.system import Settings, is_http_url, is_loopback
from workup.types import Role, hash_text, limits
from workup_api.auth import origins
from workup_api.auth.callers import Caller
from workup_api.auth.provider import CLOCK_SKEW_SECONDS, Claims, OidcProvider, groups_in

_ATTEMPT_SECONDS = 600
_SIGNED_OUT_SECONDS = 30 * 86_400


class SingleSignOn:
    def __init__(self, db: Database) -> None:
        """Raises `SetupError` for a mistake in the settings."""
        self._db, settings = db, db.settings
        _require_address("WORKUP_OIDC_ISSUER", settings.oidc_issuer)
        self.url = _require_address("WORKUP_PUBLIC_URL", settings.public_url)
        if not settings.oidc_client_id:
            raise SetupError("Single sign-on needs WORKUP_OIDC_CLIENT_ID, which the provider gives you.")
        self._roles = _read_roles(settings)
        self._provider = OidcProvider(settings, f"{self.url}/auth/callback")
        address = urlsplit(self.url.lower())
        self._is_https = address.scheme == "https"
        self._origin = f"{address.scheme}://{address.netloc.removesuffix(':443' if self._is_https else ':80')}"
        # Browsers share a host's cookies among its ports and paths. The prefix keeps other hosts from setting them.
        self._cookies = f"{'__Host-' * self._is_https}workup-{hash_text(self.url)[:8]}"

    def caller_from_token(self, token: str) -> Caller | None:
        """Returns None if the token is not in the form of a JWT."""
        if token.count(".") != 2:
            return None
        claims = self._provider.claims_of(token)
        roles = self._roles_of(self._groups(claims))
        identity, name = people.identity_of(self._provider.issuer, claims["sub"]), _display_name_in(claims)
        with self._db.read() as tx:
            known = people.display_names(tx, [identity]).get(identity)
        # An access token often lacks the full name, which must not be replaced by a user name or an email address.
        if not known or (known != name and claims.get("name")):
            with self._db.write() as tx:
                people.record_person(tx, self._provider.issuer, claims["sub"], name)
        return Caller(identity, roles, identity, lambda: time.time() - CLOCK_SKEW_SECONDS < claims["exp"])

    def caller_from_session(self) -> Caller | None:
        """Returns None if the request has no session cookie."""
        if not (token := self._cookie("session")):
            return None
        origins.require_same_origin(self._origin)
        if not (session := self._session(token)) or not (roles := self._roles_of(session.groups)):
            raise WorkupError("unauthorized", "The session has ended. Sign in again.")
        return Caller(session.identity, roles, session.identity, lambda: bool(self._session(token)), has_session=True)

    def begin(self, page: str) -> Response:
        """Redirects to the provider. The state, nonce and PKCE verifier are stored only in the browser's cookie."""
        state, nonce, verifier = secrets.token_hex(16), secrets.token_hex(16), secrets.token_hex(32)
        # On a shared computer, the provider's own session must not sign the last person in again.
        prompt = "login" if self._cookie("signed-out") else None
        response = _redirect(self._provider.authorization_url(state, nonce, verifier, prompt))
        self._set_cookie(response, f"attempt-{state}", f"{nonce}.{verifier}.{quote(page)}", _ATTEMPT_SECONDS, "Lax")
        return response

    def finish(self, state: str, code: str | None, refusal: str | None) -> Response:
        """Begins a session, and sends the browser back to the console's page that it came from."""
        attempt = (self._cookie(f"attempt-{state}") or "").split(".", 2)
        if len(attempt) < 3 or not all(attempt[:2]):
            raise WorkupError("invalid_credentials", "This sign-in did not begin in this browser, or took too long.")
        if not code:
            raise WorkupError("unauthorized", f"The provider did not sign you in ({refusal or 'no reason given'}).")
        claims = self._provider.exchange_code(code, nonce=attempt[0], verifier=attempt[1])
        groups = self._groups(claims)
        with self._db.write() as tx:
            sessions.end(tx, self._cookie("session") or "")
            identity = people.record_person(tx, self._provider.issuer, claims["sub"], _display_name_in(claims))
            token = sessions.begin(tx, identity, groups)
        response = _redirect(f"{self.url}/#{quote(unquote(attempt[2]), safe='/?=&%+:@')}")
        self._set_cookie(response, "session", token, None, "Strict")
        for name in (f"attempt-{state}", "signed-out"):
            self._set_cookie(response, name, "", 0, "Lax")
        return response

    def sign_out(self, response: Response) -> None:
        origins.require_same_origin(self._origin)
        if (token := self._cookie("session")) and self._session(token):
            with self._db.write() as tx:
                sessions.end(tx, token)
        self._set_cookie(response, "session", "", 0, "Strict")
        self.force_login(response)

    def force_login(self, response: Response) -> None:
        """Makes this browser's next sign-in ask for a password, so that someone else can use the browser."""
        self._set_cookie(response, "signed-out", "1", _SIGNED_OUT_SECONDS, "Lax")

    def _session(self, token: str) -> sessions.Session | None:
        with self._db.read() as tx:
            found = sessions.find(tx, token)
        return found if found and found.issuer == self._provider.issuer else None

    def _groups(self, claims: Claims) -> list[str]:
        """The person's groups that have a role. Raises if there are none."""
        claim = self._db.settings.oidc_groups_claim
        if found := sorted(self._roles.keys() & (given := groups_in(claims, claim))):
            return found
        cause = "None of your groups has a role in Workup" if given else f"The provider named no groups in `{claim}`"
        raise WorkupError("forbidden", f"{cause}. Ask your administrator for access.")

    def _roles_of(self, groups: list[str]) -> frozenset[Role]:
        return frozenset(role for group in groups for role in self._roles.get(group, ()))

    def _cookie(self, name: str) -> str | None:
        return request.cookies.get(f"{self._cookies}-{name}")

    def _set_cookie(
        self, response: Response, name: str, value: str, seconds: int | None, same_site: Literal["Lax", "Strict"]
    ) -> None:
        name = f"{self._cookies}-{name}"
        response.set_cookie(name, value, seconds, secure=self._is_https, httponly=True, samesite=same_site)


def _redirect(url: str) -> Response:
    return Response(status=303, headers={"Location": url})


def _display_name_in(claims: Claims) -> str:
    """The name is one line with no control characters, which could make it look like another person's."""
    for claim in ("name", "preferred_username", "email", "sub"):
        words = value.split() if isinstance(value := claims.get(claim), str) else []
        if name := "".join(filter(str.isprintable, " ".join(words)))[: limits.NAME_LENGTH].strip():
            return name
    return "Unnamed"


def _require_address(setting: str, url: str | None) -> str:
    if not (url and is_http_url(url)) or any(mark in url for mark in "?#@ "):
        raise SetupError(f"Single sign-on needs {setting}, as an address such as https://name.example.org.")
    if urlsplit(url).scheme != "https" and not is_loopback(urlsplit(url).hostname or ""):
        raise SetupError(f"{setting} must begin with https://, unless it is on loopback.")
    return url.rstrip("/")


def _read_roles(settings: Settings) -> dict[str, list[Role]]:
    """The roles of each group. A group's name may contain spaces and colons."""
    roles: dict[str, list[Role]] = {}
    for item in (settings.oidc_roles or "").strip(", ").split(","):
        group, _, role = map(str.strip, item.rpartition(":"))
        if not (group and (known := [each for each in get_args(Role) if each == role])):
            raise SetupError(
                "WORKUP_OIDC_ROLES must look like doctors:reviewer,privacy:auditor. "
                f"The roles are {', '.join(get_args(Role))}."
            )
        roles.setdefault(group, []).extend(known)
    return roles
