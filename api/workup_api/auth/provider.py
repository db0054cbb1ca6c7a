"""An OpenID Connect provider: its discovery document, its signing keys, and the authorization code flow."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx2
import structlog
from authlib.integrations.httpx_client import OAuth2Client, OAuthError
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import BadSignatureError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from pydantic import BaseModel

from workup.errors import WorkupError
from workup.system import Settings
from workup.system.addresses import is_this_machine
from workup.types import limits

log = structlog.get_logger()

Claims = dict[str, Any]
# Only those with a public key. An unsigned token, or one that is signed with a shared secret, is refused.
_ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519"]
_TIMEOUT_SECONDS = 5
CLOCK_SKEW_SECONDS = 30
# A key that the provider has withdrawn is trusted for no longer than this, while the provider answers.
REFRESH_SECONDS = 300
# Tokens that name unknown keys cannot make Workup call the provider more often than this.
PAUSE_SECONDS = 1.0


class _Discovery(BaseModel):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: list[str] = []


@dataclass(frozen=True)
class _Published:
    discovery: _Discovery
    keys: KeySet


class Provider:
    """It is first called when it is needed, so the API starts and takes keys while the provider is down."""

    def __init__(self, settings: Settings, redirect_uri: str) -> None:
        self._settings, self._redirect_uri = settings, redirect_uri
        self.issuer = str(settings.oidc_issuer).rstrip("/")
        self._registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        self._published: _Published | None = None
        self._failure: WorkupError | None = None
        self._fetched_at = float("-inf")
        self._fetching = threading.Lock()

    def authorization_url(self, state: str, nonce: str, verifier: str, prompt: str | None) -> str:
        endpoint = self._fetch().discovery.authorization_endpoint
        with self._client() as client:
            url, _ = client.create_authorization_url(endpoint, state, verifier, nonce=nonce, prompt=prompt)
        return str(url)

    def redeem(self, code: str, nonce: str, verifier: str) -> Claims:
        """The person's claims, for the code that the provider gave their browser."""
        discovery = self._current().discovery
        with self._client(discovery.token_endpoint_auth_methods_supported) as client, _calling():
            answer = client.fetch_token(discovery.token_endpoint, code=code, code_verifier=verifier)
            with _checking():
                token = self._verified(answer.get("id_token", ""), [str(self._settings.oidc_client_id)])
                expected = {"nonce": nonce, "client_id": self._settings.oidc_client_id}
                expected["access_token"] = answer.get("access_token")
                CodeIDToken(token.claims, token.header, params=expected).validate(leeway=CLOCK_SKEW_SECONDS)
            if groups_in(token.claims, self._settings.oidc_groups_claim) or not discovery.userinfo_endpoint:
                return token.claims
            # Some providers keep the groups out of an ID token.
            with suppress(httpx2.HTTPStatusError, ValueError):
                more = client.get(discovery.userinfo_endpoint).raise_for_status().json()
                if isinstance(more, dict) and more.get("sub") == token.claims["sub"]:
                    return more | token.claims
            return token.claims

    def claims_of(self, bearer_token: str) -> Claims:
        with _checking():
            audience = self._settings.oidc_audience or str(self._settings.oidc_client_id)
            return self._verified(bearer_token, [audience]).claims

    def _verified(self, text: str, audiences: list[str]) -> jwt.Token:
        if len(text) > limits.TOKEN_LENGTH:
            raise ValueError
        published = self._current()
        try:
            token = jwt.decode(text, published.keys, registry=self._registry)
        except (InvalidKeyIdError, BadSignatureError):
            # The provider may have rotated its keys.
            token = jwt.decode(text, (published := self._fetch(anew=True)).keys, registry=self._registry)
        jwt.JWTClaimsRegistry(
            leeway=CLOCK_SKEW_SECONDS,
            iss={"essential": True, "value": published.discovery.issuer},
            aud={"essential": True, "values": audiences},
            sub={"essential": True},
            exp={"essential": True},
        ).validate(token.claims)
        return token

    def _current(self) -> _Published:
        """While the provider is down, the keys that it last published stay in use."""
        if not self._published:
            return self._fetch()
        if time.monotonic() - self._fetched_at > REFRESH_SECONDS and not self._fetching.locked():
            with suppress(WorkupError):
                self._fetch()
        return self._published

    def _fetch(self, anew: bool = False) -> _Published:
        """Callers that come together share one fetch and its outcome. Unless `anew`, a very recent one will do."""
        asked = time.monotonic()
        with self._fetching:
            if self._fetched_at < asked - (0 if anew else PAUSE_SECONDS):
                time.sleep(max(0.0, self._fetched_at + PAUSE_SECONDS - time.monotonic()))
                try:
                    self._published, self._failure = self._download(), None
                except WorkupError as error:
                    self._failure = error
                self._fetched_at = time.monotonic()
            if self._failure:
                raise WorkupError(self._failure.code, self._failure.message)
            assert self._published
            return self._published

    def _download(self) -> _Published:
        with self._client() as client, _calling():

            def get(url: str) -> Any:
                return client.request("GET", url, withhold_token=True).raise_for_status().json()

            discovery = _Discovery.model_validate(get(f"{self.issuer}/.well-known/openid-configuration"))
            if discovery.issuer.rstrip("/") != self.issuer:
                raise _unavailable(f"it calls itself {discovery.issuer[:200]}, which WORKUP_OIDC_ISSUER must match")
            return _Published(discovery, KeySet.import_key_set(get(discovery.jwks_uri)))

    def _client(self, methods: list[str] | None = None) -> OAuth2Client:
        secret = self._settings.oidc_client_secret
        posts_secret = secret and methods and "client_secret_post" in methods and "client_secret_basic" not in methods
        return OAuth2Client(
            self._settings.oidc_client_id,
            secret.get_secret_value() if secret else None,
            token_endpoint_auth_method="client_secret_post" if posts_secret else None,
            scope=self._settings.oidc_scopes,
            redirect_uri=self._redirect_uri,
            code_challenge_method="S256",
            # Otherwise a token that lasts for a minute would count as expired at once.
            leeway=0,
            timeout=_TIMEOUT_SECONDS,
            # A proxy from the environment cannot reach this machine's loopback.
            mounts={"all://": None, "http://": None, "https://": None} if self._is_local else None,
        )

    @property
    def _is_local(self) -> bool:
        return is_this_machine(urlsplit(self.issuer).hostname or "")


def groups_in(claims: Claims, name: str) -> list[str]:
    """`name` is a claim, or a path into one, such as `realm_access.roles`."""
    found: Any = claims
    for part in [name] if name in claims else name.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, str)]


@contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except ExpiredTokenError:
        raise WorkupError("unauthorized", "The token has expired.") from None
    except (JoseError, ValueError, TypeError, RecursionError) as error:
        cause = f"its `{claim}` claim is wrong" if (claim := getattr(error, "claim", None)) else None
        cause = cause or "it lacks a claim, or the provider's signature"
        raise WorkupError("invalid_credentials", f"The token is not valid: {cause}.") from None


@contextmanager
def _calling() -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        if error.error in ("invalid_client", "unauthorized_client"):
            raise _unavailable("it refuses WORKUP_OIDC_CLIENT_ID or WORKUP_OIDC_CLIENT_SECRET") from None
        raise WorkupError("invalid_credentials", "The provider refused the code. It may have been used.") from None
    except httpx2.HTTPStatusError as error:
        raise _unavailable(f"{error.request.url.path} answers with status {error.response.status_code}") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _unavailable(f"it cannot be reached ({str(error) or type(error).__name__})") from None
    except (JoseError, ValueError, KeyError, TypeError):
        raise _unavailable("its answer is not that of an OpenID provider") from None


def _unavailable(cause: str) -> WorkupError:
    log.warning("provider_unavailable", cause=cause)
    return WorkupError("provider_unavailable", f"The sign-in provider cannot be used: {cause}. API keys still work.")
