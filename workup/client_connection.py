"""HTTP to a Workup API. A call is tried again while the trouble may pass, and any failure is a `WorkupError`.

Every call may be repeated safely: it reads, it has no effect the second time, or it carries an idempotency key.
"""

import json
import random
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import httpx

from workup import limits
from workup.addresses import is_loopback
from workup.errors import SetupError, WorkupError

_PASSING = {429, 502, 503, 504}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
# The API answers a long poll, or sends a comment on an event stream, within its longest wait.
_TIMEOUT = httpx.Timeout(limits.WAIT_SECONDS + 30, connect=5)


class Patience:
    """Spaces the tries of one call. It runs out `seconds` after the first failure."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end: float | None = None
        self._pause = _FIRST_PAUSE

    def pause(self, error: WorkupError, at_least: float = 0) -> None:
        """Raises `error` if the next try would come too late."""
        self._end = self._end or time.monotonic() + self._seconds
        left = self._end - time.monotonic()
        if left <= at_least:
            raise error from None
        # Callers that one restart cut off must not all come back at the same moment.
        time.sleep(min(left, at_least + self._pause * random.uniform(0.5, 1)))
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)


class Connection:
    def __init__(self, url: str, key: str | None, retry_seconds: float) -> None:
        address = _address(url)
        if key and not (key.isascii() and key.isprintable()):
            raise SetupError("The API key holds a character that a header cannot carry. Check WORKUP_API_KEY.")
        self.retry_seconds = retry_seconds
        self._place = f"{address.scheme}://{address.netloc.decode()}"
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            # A proxy from the environment cannot reach this machine's loopback, and must not see its jobs.
            trust_env=not is_loopback(address.host),
        )

    def close(self) -> None:
        self._http.close()

    def call(self, method: str, path: str, body: Any = None, key: str | None = None, **query: Any) -> bytes:
        headers = {"Content-Type": "application/json"} | ({} if key is None else {"Idempotency-Key": key})
        # Half a surrogate pair becomes its JSON escape, which the API refuses by the field's name.
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")
        given = {name: value for name, value in query.items() if value is not None}
        request = self._http.build_request(method, path, content=content, headers=headers, params=given)
        return self._open(request, stream=False).content

    def lines(self, path: str, headers: dict[str, str] | None = None) -> Iterator[str]:
        """A streamed answer's whole lines. They just end if the connection breaks: the caller knows the last one."""
        response = self._open(self._http.build_request("GET", path, headers=headers), stream=True)
        with closing(response):
            rest = b""
            try:
                # httpx's own `iter_lines` also splits at U+2028, which may stand raw in a JSON string.
                for piece in response.iter_bytes():
                    *whole, rest = (rest + piece).split(b"\n")
                    yield from (line.decode(errors="replace").removesuffix("\r") for line in whole)
            except httpx.RequestError:
                return

    def _open(self, request: httpx.Request, stream: bool) -> httpx.Response:
        patience = Patience(self.retry_seconds)
        while True:
            try:
                response = self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                response.read()
            except httpx.RequestError as error:
                patience.pause(self.unreachable(str(error).rstrip(".") or type(error).__name__))
                continue
            if response.status_code not in _PASSING:
                raise self._refusal(response)
            asked = response.headers.get("Retry-After", "")
            patience.pause(self._refusal(response), float(asked) if asked.isdecimal() else 0)

    def unreachable(self, cause: str) -> WorkupError:
        remedy = "Start it with `workup serve`, or check the URL."
        return WorkupError("unreachable", f"Cannot reach Workup at {self._place}: {cause}. {remedy}")

    def foreign(self, what: str) -> WorkupError:
        return WorkupError("bad_response", f"{self._place} answered {what}, not as Workup does. Check the URL.")

    def _refusal(self, response: httpx.Response) -> WorkupError:
        if response.status_code == 401:
            return WorkupError("unauthorized", f"{self._place} wants a valid API key. Set WORKUP_API_KEY.")
        try:
            problem = response.json()
            detail = problem["detail"]
            if isinstance(detail, list):
                detail = "; ".join(f"{'.'.join(map(str, f['loc'][1:] or f['loc']))}: {f['msg']}" for f in detail)
            return WorkupError(problem["code"], detail)
        except (ValueError, KeyError, TypeError):
            return self.foreign(f"with status {response.status_code}")


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 65_536:
            return address
    except httpx.InvalidURL:
        pass
    raise SetupError("The server's URL must look like http://127.0.0.1:8000. Check --url or WORKUP_URL.")
