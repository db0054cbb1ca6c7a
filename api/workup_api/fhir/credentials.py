"""The operator's settings for the FHIR server: a bearer token, or a key for SMART Backend Services."""

import json
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey

from workup.errors import SetupError
from workup.system import Settings, is_http_url, read_text

# SMART allows an assertion five minutes at most, and the two clocks may differ.
_ASSERTION_SECONDS = 240


@dataclass(frozen=True, repr=False)
class SmartClient:
    id: str
    key: RSAKey | ECKey
    scope: str

    def token_request(self, endpoint: str) -> dict[str, str]:
        algorithm = "RS384" if isinstance(self.key, RSAKey) else "ES384"
        header = {"alg": algorithm, "kid": self.key.kid or self.key.thumbprint()}
        claims = {"iss": self.id, "sub": self.id, "aud": endpoint, "jti": secrets.token_urlsafe()}
        expires = {"exp": int(time.time()) + _ASSERTION_SECONDS}
        return {
            "grant_type": "client_credentials",
            "scope": self.scope,
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": jwt.encode(header, claims | expires, self.key, algorithms=[algorithm]),
        }


def base_url(settings: Settings) -> str:
    url = (settings.fhir_url or "").strip()
    if not is_http_url(url) or httpx.URL(url).userinfo or "?" in url or "#" in url:
        raise SetupError("WORKUP_FHIR_URL must be the server's base address, such as https://ehr.example.org/fhir.")
    return url.rstrip("/")


def from_settings(settings: Settings) -> str | SmartClient | None:
    token = settings.fhir_token.get_secret_value().strip() if settings.fhir_token else None
    if bool(settings.fhir_client_id) != bool(settings.fhir_key_file):
        raise SetupError("WORKUP_FHIR_CLIENT_ID and WORKUP_FHIR_KEY_FILE go together. Set both, or neither.")
    if token and settings.fhir_client_id:
        raise SetupError("WORKUP_FHIR_TOKEN and WORKUP_FHIR_CLIENT_ID are both set. Unset one.")
    if token and not is_token(token):
        raise SetupError("WORKUP_FHIR_TOKEN must be the token alone: ASCII, with no spaces and no `Bearer`.")
    if settings.fhir_client_id and settings.fhir_key_file:
        return SmartClient(settings.fhir_client_id, _read_key(settings.fhir_key_file), settings.fhir_scope)
    return token


def is_token(text: object) -> bool:
    return isinstance(text, str) and bool(text) and text.isascii() and text.isprintable() and " " not in text


def _read_key(path: Path) -> RSAKey | ECKey:
    text = read_text(path).strip()
    for kind in (RSAKey, ECKey):
        try:
            key = kind.import_key(json.loads(text) if text.startswith("{") else text.encode())
        except (JoseError, ValueError, TypeError, KeyError):
            continue
        is_strong = key.curve_name == "P-384" if isinstance(key, ECKey) else key.public_key.key_size >= 2048
        if key.is_private and is_strong:
            return key
    raise SetupError(
        f"WORKUP_FHIR_KEY_FILE: {path} must be a private key with no password, as PEM or as one JWK. "
        "SMART takes RSA of 2048 bits or more, or the curve P-384."
    )
