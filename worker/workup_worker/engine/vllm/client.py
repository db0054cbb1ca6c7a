"""The HTTP client for a vLLM server. The server's error messages may quote a prompt, so none is ever passed on."""

import json
import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from httpx_sse import EventSource
from pydantic import BaseModel, Field

from workup.errors import JobError, SetupError
from workup.system import Settings, is_http_url

Body = dict[str, Any]

_COMPLETIONS = "v1/completions"
# The timeout for connecting, and for requests that do not run the model.
_SHORT_TIMEOUT_SECONDS = 20
# These statuses come from vLLM or a proxy in front of it, and do not mean that the request is at fault.
_BUSY_STATUSES = (429, 502, 503)


class ServerUnavailable(SetupError):
    """The server cannot be used just now. With `mid_request`, it failed during a request, which may be the cause."""

    def __init__(self, message: str, mid_request: bool = False) -> None:
        super().__init__(message)
        self.mid_request = mid_request


class ModelCard(BaseModel):
    """A served model. `root` is the folder or Hub id that it was loaded from, and an adapter has a `parent`."""

    id: str
    root: str
    parent: str | None = None
    max_model_len: int | None = None


class Logprobs(BaseModel):
    # Each key is `token_id:` and a number.
    top_logprobs: list[dict[str, float] | None]


class Choice(BaseModel):
    token_ids: list[int]
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class Reply(BaseModel):
    choices: list[Choice] = Field(max_length=1)
    # The version, the parallel sizes and a hash of the server's options.
    system_fingerprint: str | None = None


class VllmClient:
    """Any thread may call it. Raises ServerUnavailable, or JobError for a request that the server refuses."""

    def __init__(self, settings: Settings) -> None:
        given = settings.vllm_url.get_secret_value() if settings.vllm_url else ""
        if not is_http_url(given):
            raise SetupError("WORKUP_VLLM_URL is not an HTTP address. Give one such as http://127.0.0.1:8001.")
        url = httpx.URL(given.rstrip("/").removesuffix("/v1"))
        key = settings.vllm_api_key.get_secret_value() if settings.vllm_api_key else ""
        if not (key.isascii() and key.isprintable()):
            raise SetupError("WORKUP_VLLM_API_KEY holds a character that no header can carry. Use ASCII.")
        self.name = f"The vLLM server at {url.netloc.decode()}"
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(settings.step_timeout_seconds, connect=_SHORT_TIMEOUT_SECONDS),
            # vLLM closes a connection that has been idle for 5 seconds.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            # A proxy that the environment names would see patient text. This context still reads SSL_CERT_FILE.
            trust_env=False,
            verify=ssl.create_default_context(),
        )

    def describe(self) -> tuple[str, list[ModelCard]]:
        """Returns the server's version and its models, if its engine is alive."""
        with self._as_unavailable():
            _, version, models = (self._get(path) for path in ("health", "version", "v1/models"))
            return str(version.json()["version"]), [ModelCard.model_validate(card) for card in models.json()["data"]]

    def complete(self, body: Body) -> Reply:
        with self._as_unavailable():
            response = self._http.post(_COMPLETIONS, json=body)
            self._check(response, body)
            reply = Reply.model_validate_json(response.content)
            if not reply.choices or not reply.choices[0].token_ids:
                raise self._interrupted_error()
            return reply

    def stream(self, body: Body) -> Generator[Choice, None, None]:
        """The stream ends after a choice with a `finish_reason`.

        Closing it earlier makes the server drop the request.
        """
        with self._as_unavailable(), self._http.stream("POST", _COMPLETIONS, json={**body, "stream": True}) as response:
            self._check(response, body)
            for event in EventSource(response).iter_sse():
                if event.data == "[DONE]":
                    break
                if "error" in (data := event.json()):
                    self._raise_for_status(data["error"]["code"], event.data, body)
                for choice in Reply.model_validate(data).choices:
                    if choice.finish_reason not in (None, "stop", "length"):
                        raise self._interrupted_error()
                    yield choice
                    if choice.finish_reason:
                        return
            raise self._interrupted_error()

    def _get(self, path: str) -> httpx.Response:
        response = self._http.get(path, timeout=_SHORT_TIMEOUT_SECONDS)
        self._check(response, None)
        return response

    def _check(self, response: httpx.Response, body: Body | None) -> None:
        if response.status_code != 200:
            self._raise_for_status(response.status_code, response.read(), body)

    def _raise_for_status(self, status: int, answer: str | bytes, body: Body | None) -> None:
        if status in (401, 403):
            raise ServerUnavailable(f"{self.name} refuses this worker. Set WORKUP_VLLM_API_KEY to its key.")
        if body and status in (400, 413, 422):
            what = "this job"
            with suppress(ValueError, LookupError, TypeError):
                # Only a name that we sent ourselves is repeated.
                if (field := json.loads(answer)["error"]["param"]) in body:
                    what = f"this job's `{field}`"
            raise JobError("vllm_refused", f"The vLLM server refused {what}, with status {status:d}.")
        remedy = " Check WORKUP_VLLM_URL." if status < 500 and not body else ""
        raise ServerUnavailable(
            f"{self.name} answers with status {status:d}.{remedy}", bool(body) and status not in _BUSY_STATUSES
        )

    def _interrupted_error(self) -> ServerUnavailable:
        return ServerUnavailable(f"{self.name} stopped in the middle of a response.", mid_request=True)

    @contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            reached = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            remedy = "Check that it runs, and WORKUP_VLLM_URL."
            raise ServerUnavailable(
                f"{self.name} does not answer ({type(error).__name__}). {remedy}", reached
            ) from None
        except (ValueError, LookupError, TypeError):
            raise ServerUnavailable(f"{self.name} does not answer as vLLM does. Check WORKUP_VLLM_URL.", True) from None
