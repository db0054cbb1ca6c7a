"""The FHIR client. Responses may repeat patient text, so their content goes only into a `Failure`'s detail."""

import json
import ssl
import time
from contextlib import suppress
from typing import Any

import httpx

from workup.notes import fhir
from workup.notes.fhir import Json
from workup.notes.markdown import one_line
from workup.system import Settings, is_http_url
from workup.types import limits
from workup.workflows.deliveries import DeliveryFailure
from workup_api.fhir import credentials
from workup_api.fhir.credentials import SmartClient

_CONNECT_SECONDS = 10
_RENEW_MARGIN_SECONDS = 60
# These statuses mean that the request was not carried out, and may succeed later.
_RETRYABLE_STATUSES = (408, 409, 423, 429, 503)


class FhirClient:
    def __init__(self, settings: Settings) -> None:
        """Raises `SetupError` for a mistake in the settings."""
        self._url, self._credentials = credentials.base_url(settings), credentials.from_settings(settings)
        self._token: str | None = None
        self._token_until = 0.0
        # The system's certificate authorities, which may include a hospital's own.
        self._tls = ssl.create_default_context()

    async def authorization(self) -> dict[str, str]:
        if not isinstance(self._credentials, SmartClient):
            return {"Authorization": f"Bearer {self._credentials}"} if self._credentials else {}
        if time.monotonic() >= self._token_until:
            await self._renew_token(self._credentials)
        return {"Authorization": f"Bearer {self._token}"}

    async def documents_of(self, workup_id: str, authorization: dict[str, str]) -> list[Json]:
        search = f"identifier={fhir.search_token(fhir.WORKUP, workup_id)}&_count=100"
        found = await self._call("GET", f"{self._url}/DocumentReference?{search}", authorization)
        if found.get("type") != "searchset":
            raise DeliveryFailure("bad_response")
        resources = [each.get("resource", {}) for each in found.get("entry", ())]
        # A server may ignore a parameter that it does not know.
        own = {"system": fhir.WORKUP, "value": workup_id}.items()
        return [each for each in resources if any(own <= name.items() for name in each.get("identifier", ()))]

    async def post(self, bundle: Json, authorization: dict[str, str]) -> None:
        headers = authorization | {"Content-Type": fhir.MEDIA_TYPE, "Prefer": "return=minimal"}
        try:
            answer = await self._call("POST", self._url, headers, content=json.dumps(bundle))
        except DeliveryFailure as failure:
            is_unclear = failure.code == "server_error" and failure.http_status not in _RETRYABLE_STATUSES
            failure.may_be_stored = is_unclear or (
                failure.code in ("no_answer", "bad_response") and not failure.is_final
            )
            raise
        if answer.get("type") not in ("transaction-response", "batch-response"):
            raise DeliveryFailure("bad_response", may_be_stored=True)
        # A server without transactions runs each entry separately, and responds with 200 even if some failed.
        for response in (entry.get("response", {}) for entry in answer.get("entry", ())):
            if not (status := str(response.get("status"))[:3]).startswith("2"):
                failed = _failure(int(status) if status.isdecimal() else 500, response.get("outcome"))
                failed.may_be_stored = True
                raise failed

    async def _renew_token(self, client: SmartClient) -> None:
        accept = {"Accept": "application/json"}
        try:
            found = await self._call("GET", f"{self._url}/.well-known/smart-configuration", accept)
            endpoint = str(found.get("token_endpoint"))
            if not is_http_url(endpoint) or httpx.URL(endpoint).scheme not in ("https", httpx.URL(self._url).scheme):
                raise DeliveryFailure("unauthorized", detail="Its SMART configuration has no usable token_endpoint.")
            granted = await self._call("POST", endpoint, accept, data=client.token_request(endpoint))
        except DeliveryFailure as failure:
            if failure.code in ("refused", "bad_response"):
                raise DeliveryFailure("unauthorized", failure.http_status, failure.detail) from None
            raise
        if not credentials.is_token(granted.get("access_token")):
            raise DeliveryFailure("unauthorized", detail="Its token endpoint gave no access_token.")
        seconds = granted.get("expires_in")
        self._token = granted["access_token"]
        self._token_until = time.monotonic() + (seconds if isinstance(seconds, int) else 0) - _RENEW_MARGIN_SECONDS

    async def _call(self, method: str, url: str, headers: dict[str, str], **body: Any) -> Json:
        headers = {"Accept": fhir.MEDIA_TYPE, "User-Agent": "Workup"} | headers
        timeout, content = httpx.Timeout(None, connect=_CONNECT_SECONDS), bytearray()
        try:
            async with (
                httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=timeout) as client,
                client.stream(method, url, headers=headers, **body) as response,
            ):
                async for piece in response.aiter_bytes():
                    content += piece
                    if len(content) > limits.FHIR_ANSWER_BYTES:
                        raise DeliveryFailure("bad_response", response.status_code)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise DeliveryFailure("unreachable") from None
        except httpx.HTTPError:
            raise DeliveryFailure("no_answer") from None
        answer = None
        with suppress(ValueError, RecursionError):
            answer = json.loads(content)
        if response.status_code == httpx.codes.UNAUTHORIZED:
            self._token_until = 0
        if not response.is_success:
            raise _failure(response.status_code, answer)
        if not isinstance(answer, dict):
            raise DeliveryFailure("bad_response", response.status_code)
        return answer


def _failure(status: int, answer: Any) -> DeliveryFailure:
    detail = _error_detail(answer)
    if status in (401, 403):
        return DeliveryFailure("unauthorized", status, detail)
    if status in _RETRYABLE_STATUSES or status >= 500:
        return DeliveryFailure("server_error", status, detail)
    # A redirect is not followed, since the note would go to an address that the operator did not name.
    return DeliveryFailure("refused" if status >= 400 else "bad_response", status, detail, is_final=True)


def _error_detail(answer: Any) -> str | None:
    """The error text in an OperationOutcome or an OAuth error."""
    try:
        said = [answer.get("error"), answer.get("error_description")]
        for issue in answer.get("issue", ()):
            said += [issue.get("details", {}).get("text"), issue.get("diagnostics")]
    except (AttributeError, TypeError):
        return None
    return one_line(" ".join(each for each in said if isinstance(each, str)))[: limits.REASON_LENGTH] or None
