"""The operator's settings: where webhooks may go, and the secret that signs them."""

import base64
from contextlib import suppress
from datetime import UTC, datetime

from standardwebhooks import Webhook

from workup.errors import SetupError
from workup.system import Settings, is_http_url

_PREFIX = "whsec_"


class WebhookReceivers:
    def __init__(self, settings: Settings) -> None:
        listed = (settings.webhook_urls or "").replace(",", " ").split()
        for place, address in enumerate(listed, 1):
            if not is_http_url(address):
                raise SetupError(f"WORKUP_WEBHOOK_URLS: item {place} is not an http or https address. Correct it.")
        # A job's address must equal one of these. Any looser rule would depend on how the receiver reads paths.
        self.addresses = frozenset(listed)
        secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else ""
        self._key = _read_key(secret) if listed or secret else b""

    def signed_headers(self, message_id: str, timestamp: int, body: bytes) -> dict[str, str]:
        signature = Webhook(self._key).sign(message_id, datetime.fromtimestamp(timestamp, UTC), body.decode())
        return {"webhook-id": message_id, "webhook-timestamp": str(timestamp), "webhook-signature": signature}


def _read_key(secret: str) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix(_PREFIX), validate=True)
        if secret.startswith(_PREFIX) and 24 <= len(key) <= 64:
            return key
    raise SetupError(
        f"WORKUP_WEBHOOK_SECRET must be {_PREFIX} and 24 to 64 random bytes in base64. "
        f'Make one with: echo "{_PREFIX}$(openssl rand -base64 32)"'
    )
