"""Where a request comes from. This matters when it has no key, since any page can make a browser send such a one."""

from urllib.parse import urlsplit

from flask import request

from workup.errors import WorkupError
from workup.system import is_loopback


def is_on_loopback() -> bool:
    """The Host check stops a page whose own name has been rebound to loopback."""
    forwarded = "Forwarded" in request.headers or "X-Forwarded-For" in request.headers
    host = urlsplit(f"//{request.host}").hostname or ""
    return not forwarded and is_loopback(request.remote_addr or "") and is_loopback(host)


def require_same_origin(own_origin: str | None = None) -> None:
    """A browser sends `Origin` with every request that may change something, and a page cannot forge either header."""
    origin = request.headers.get("Origin")
    is_own = origin is None or (origin == own_origin if own_origin else origin.partition("://")[2] == request.host)
    if not is_own or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise WorkupError("forbidden", "A request from another site's page needs an API key.")
