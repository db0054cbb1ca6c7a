"""The operator's settings: where webhooks may go, and the secret that signs them."""

import base64
import hmac
from contextlib import suppress

import httpx

from workup.errors import SetupError
from workup.settings import Settings

_PREFIX = "whsec_"


class Receivers:
    def __init__(self, settings: Settings) -> None:
        listed = (settings.webhook_urls or "").replace(",", " ").split()
        for place, address in enumerate(listed, 1):
            if not _is_address(address):
                raise SetupError(f"WORKUP_WEBHOOK_URLS: item {place} is not an http or https address. Correct it.")
        # A job's address must equal one of these. Any looser rule would depend on how the receiver reads paths.
        self.addresses = frozenset(listed)
        secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else ""
        self._key = _read_key(secret) if listed or secret else b""

    def signed_headers(self, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
        digest = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        return {
            "webhook-id": message_id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }


def _is_address(text: str) -> bool:
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 65_536
    return False


def _read_key(secret: str) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix(_PREFIX), validate=True)
        if secret.startswith(_PREFIX) and 24 <= len(key) <= 64:
            return key
    raise SetupError(
        f"WORKUP_WEBHOOK_SECRET must be {_PREFIX} and 24 to 64 random bytes in base64. "
        f'Make one with: echo "{_PREFIX}$(openssl rand -base64 32)"'
    )
