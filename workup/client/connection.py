"""HTTP calls to a Workup API. Transient failures are retried, and any other failure raises `WorkupError`.

Every call is safe to repeat: it only reads, is idempotent, or carries an idempotency key.
"""

import random
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from httpx_sse import EventSource, ServerSentEvent, SSEError

from workup.errors import SetupError, WorkupError
from workup.system import data_folder, local_key
from workup.system.addresses import is_http_url, is_this_machine
from workup.types import limits, strict_json

_TRANSIENT_STATUSES = {429, 502, 503, 504}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
# Within `WAIT_SECONDS`, the API always answers a long poll or sends a comment on an event stream.
_TIMEOUT = httpx.Timeout(limits.WAIT_SECONDS + 30, connect=5)
# httpx copies the unsent rest of a chunk after each write, which would take minutes if a video were one chunk.
_CHUNK_BYTES = 1 << 18


class Backoff:
    """Exponential backoff for one call, which gives up `seconds` after the first failure.

    The stamina library is not used because it counts from the first attempt, so a long poll would use up the time, and
    because it logs to the caller's standard output.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end: float | None = None
        self._pause = _FIRST_PAUSE

    def pause(self, error: WorkupError, at_least: float = 0) -> None:
        """Sleeps until the next attempt, or raises `error` if that would be too late."""
        self._end = self._end or time.monotonic() + self._seconds
        left = self._end - time.monotonic()
        if left <= at_least:
            raise error from None
        # Jitter keeps the clients that one restart disconnected from all reconnecting at the same moment.
        time.sleep(min(left, at_least + self._pause * random.uniform(0.5, 1)))
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)


def _add_local_key(folder: Path, request: httpx.Request) -> httpx.Request:
    """Checks the server on every attempt, since it may have stopped and another account may have taken its port."""
    request.headers.pop("Authorization", None)
    host = local_key.verified_server_host(folder, request.url.host, request.url.port or 80)
    if host and request.url.scheme == "http" and (key := local_key.read(folder)):
        request.url = request.url.copy_with(host=host)
        request.headers["Authorization"] = f"Bearer {key}"
    return request


class Connection:
    def __init__(self, url: str, key: str | None, retry_seconds: float) -> None:
        if not is_http_url(url):
            raise SetupError("The server's URL must look like http://127.0.0.1:8000. Check --url or WORKUP_URL.")
        if key and not (key.isascii() and key.isprintable()):
            raise SetupError("The API key holds a character that a header cannot carry. Check WORKUP_API_KEY.")
        self.retry_seconds = retry_seconds
        address = httpx.URL(url)
        self._origin = f"{address.scheme}://{address.netloc.decode()}"
        pool = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            auth=None if key or not is_this_machine(address.host) else partial(_add_local_key, data_folder()),
            timeout=_TIMEOUT,
            limits=pool,
            # A proxy from the environment cannot reach this machine's loopback, and must not see its jobs. A client
            # with an explicit transport uses no proxy, and still reads SSL_CERT_FILE.
            transport=httpx.HTTPTransport(limits=pool) if is_this_machine(address.host) else None,
        )

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: Any = None, key: str | None = None, **query: Any) -> bytes:
        """A `bytes` body is sent unchanged, and any other body as JSON. `key` is an idempotency key."""
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        headers = {"Content-Type": kind} | ({} if key is None else {"Idempotency-Key": key})
        content = None
        if body is not None:
            data = body if isinstance(body, bytes) else strict_json.dumps(body).encode()
            content = [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]
            headers["Content-Length"] = str(len(data))
        given = {name: value for name, value in query.items() if value is not None}
        request = self._http.build_request(method, path, content=content, headers=headers, params=given)
        return self._open(request, stream=False).content

    def events(self, path: str, after: str | None = None) -> Iterator[ServerSentEvent]:
        """Never ends by itself: a stream that breaks or closes is resumed after its last event."""
        headers = {"Last-Event-ID": after} if after else {}
        backoff = Backoff(self.retry_seconds)
        while True:
            response = self._open(self._http.build_request("GET", path, headers=headers), stream=True)
            opened, resumed_at = time.monotonic(), dict(headers)
            with closing(response), suppress(httpx.RequestError, SSEError):
                for event in EventSource(response).iter_sse():
                    yield event
                    headers["Last-Event-ID"] = event.id
            # A server that accepts the connection and then drops it without an event has not recovered.
            if headers != resumed_at or time.monotonic() - opened > limits.KEEP_ALIVE_SECONDS:
                backoff = Backoff(self.retry_seconds)
            backoff.pause(self.unreachable("its event stream keeps closing"))

    def lines(self, path: str) -> Iterator[str]:
        """The complete lines of a streamed response.

        They end silently if the connection breaks, so check the last one.
        """
        response, rest = self._open(self._http.build_request("GET", path), stream=True), b""
        with closing(response), suppress(httpx.RequestError):
            # httpx's own `iter_lines` also splits at U+2028, which may appear unescaped in a JSON string.
            for piece in response.iter_bytes():
                *whole, rest = (rest + piece).split(b"\n")
                yield from (line.decode(errors="replace") for line in whole)

    def _open(self, request: httpx.Request, stream: bool) -> httpx.Response:
        backoff = Backoff(self.retry_seconds)
        while True:
            try:
                response = self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                response.read()
            except httpx.RequestError as error:
                backoff.pause(self.unreachable(str(error).rstrip(".") or type(error).__name__))
                continue
            failure = self._error_from(response)
            if response.status_code not in _TRANSIENT_STATUSES or failure.code == "unauthorized":
                raise failure
            retry_after = response.headers.get("Retry-After", "")
            backoff.pause(failure, float(retry_after) if retry_after.isdecimal() else 0)

    def unreachable(self, cause: str) -> WorkupError:
        remedy = "Start it with `workup serve`, or check the URL."
        return WorkupError("unreachable", f"Cannot reach Workup at {self._origin}: {cause}. {remedy}")

    def unexpected_response(self, what: str) -> WorkupError:
        return WorkupError("bad_response", f"{self._origin} answered {what}, not as Workup does. Check the URL.")

    def _error_from(self, response: httpx.Response) -> WorkupError:
        unauthorized = WorkupError("unauthorized", f"{self._origin} needs a valid API key. Set WORKUP_API_KEY.")
        if response.status_code == 401:
            return unauthorized
        try:
            problem = response.json()
            detail = problem["detail"]
            if isinstance(detail, list):
                detail = "; ".join(f"{'.'.join(map(str, f['loc'][1:] or f['loc']))}: {f['msg']}" for f in detail)
            return unauthorized if problem["code"] == "too_many_failures" else WorkupError(problem["code"], detail)
        except (ValueError, KeyError, TypeError):
            return self.unexpected_response(f"with status {response.status_code}")
