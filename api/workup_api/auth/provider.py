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
# Only public-key algorithms. A token that is unsigned, or signed with a shared secret, is refused.
_ALGORITHMS = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519"]
_TIMEOUT_SECONDS = 5
CLOCK_SKEW_SECONDS = 30
# While the provider is available, a key that it has withdrawn is trusted for at most this long.
REFRESH_SECONDS = 300
# Tokens that name unknown keys cannot make Workup call the provider more often than this.
MIN_FETCH_INTERVAL_SECONDS = 1.0


class _Discovery(BaseModel):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: list[str] = []


@dataclass(frozen=True)
class _ProviderMetadata:
    discovery: _Discovery
    keys: KeySet


class OidcProvider:
    """The provider is first contacted when it is needed, so the API starts and accepts keys while it is down."""

    def __init__(self, settings: Settings, redirect_uri: str) -> None:
        self._settings, self._redirect_uri = settings, redirect_uri
        self.issuer = str(settings.oidc_issuer).rstrip("/")
        self._registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        self._metadata: _ProviderMetadata | None = None
        self._failure: WorkupError | None = None
        self._fetched_at = float("-inf")
        self._fetching = threading.Lock()

    def authorization_url(self, state: str, nonce: str, verifier: str, prompt: str | None) -> str:
        endpoint = self._fetch().discovery.authorization_endpoint
        with self._client() as client:
            url, _ = client.create_authorization_url(endpoint, state, verifier, nonce=nonce, prompt=prompt)
        return str(url)

    def exchange_code(self, code: str, nonce: str, verifier: str) -> Claims:
        """Exchanges the authorization code for the person's claims."""
        discovery = self._cached_metadata().discovery
        with self._client(discovery.token_endpoint_auth_methods_supported) as client, _translate_provider_errors():
            answer = client.fetch_token(discovery.token_endpoint, code=code, code_verifier=verifier)
            with _translate_token_errors():
                token = self._verify_token(answer.get("id_token", ""), [str(self._settings.oidc_client_id)])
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
        with _translate_token_errors():
            audience = self._settings.oidc_audience or str(self._settings.oidc_client_id)
            return self._verify_token(bearer_token, [audience]).claims

    def _verify_token(self, text: str, audiences: list[str]) -> jwt.Token:
        if len(text) > limits.TOKEN_LENGTH:
            raise ValueError
        metadata = self._cached_metadata()
        try:
            token = jwt.decode(text, metadata.keys, registry=self._registry)
        except (InvalidKeyIdError, BadSignatureError):
            # The provider may have rotated its keys.
            token = jwt.decode(text, (metadata := self._fetch(force=True)).keys, registry=self._registry)
        jwt.JWTClaimsRegistry(
            leeway=CLOCK_SKEW_SECONDS,
            iss={"essential": True, "value": metadata.discovery.issuer},
            aud={"essential": True, "values": audiences},
            sub={"essential": True},
            exp={"essential": True},
        ).validate(token.claims)
        return token

    def _cached_metadata(self) -> _ProviderMetadata:
        """While the provider is down, the keys that it last published stay in use."""
        if not self._metadata:
            return self._fetch()
        if time.monotonic() - self._fetched_at > REFRESH_SECONDS and not self._fetching.locked():
            with suppress(WorkupError):
                self._fetch()
        return self._metadata

    def _fetch(self, force: bool = False) -> _ProviderMetadata:
        """Concurrent callers share one fetch and its outcome. A very recent fetch is reused unless `force` is set."""
        asked = time.monotonic()
        with self._fetching:
            if self._fetched_at < asked - (0 if force else MIN_FETCH_INTERVAL_SECONDS):
                time.sleep(max(0.0, self._fetched_at + MIN_FETCH_INTERVAL_SECONDS - time.monotonic()))
                try:
                    self._metadata, self._failure = self._download(), None
                except WorkupError as error:
                    self._failure = error
                self._fetched_at = time.monotonic()
            if self._failure:
                raise WorkupError(self._failure.code, self._failure.message)
            assert self._metadata
            return self._metadata

    def _download(self) -> _ProviderMetadata:
        with self._client() as client, _translate_provider_errors():

            def get(url: str) -> Any:
                return client.request("GET", url, withhold_token=True).raise_for_status().json()

            discovery = _Discovery.model_validate(get(f"{self.issuer}/.well-known/openid-configuration"))
            if discovery.issuer.rstrip("/") != self.issuer:
                raise _unavailable(f"it calls itself {discovery.issuer[:200]}, which WORKUP_OIDC_ISSUER must match")
            return _ProviderMetadata(discovery, KeySet.import_key_set(get(discovery.jwks_uri)))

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
def _translate_token_errors() -> Iterator[None]:
    try:
        yield
    except ExpiredTokenError:
        raise WorkupError("unauthorized", "The token has expired.") from None
    except (JoseError, ValueError, TypeError, RecursionError) as error:
        cause = f"its `{claim}` claim is wrong" if (claim := getattr(error, "claim", None)) else None
        cause = cause or "it lacks a claim, or the provider's signature"
        raise WorkupError("invalid_credentials", f"The token is not valid: {cause}.") from None


@contextmanager
def _translate_provider_errors() -> Iterator[None]:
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
        raise _unavailable("its response is not valid OpenID Connect") from None


def _unavailable(cause: str) -> WorkupError:
    log.warning("provider_unavailable", cause=cause)
    return WorkupError("provider_unavailable", f"The sign-in provider cannot be used: {cause}. API keys still work.")
