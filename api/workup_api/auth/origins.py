"""Checks a request's origin. This matters without a key, because any web page can make a browser send a request."""

from urllib.parse import urlsplit

from flask import request

from workup.errors import WorkupError
from workup.system import is_loopback


def is_on_loopback() -> bool:
    """The check of the Host header prevents DNS rebinding."""
    forwarded = "Forwarded" in request.headers or "X-Forwarded-For" in request.headers
    host = urlsplit(f"//{request.host}").hostname or ""
    return not forwarded and is_loopback(request.remote_addr or "") and is_loopback(host)


def require_same_origin(own_origin: str | None = None) -> None:
    """A browser sends `Origin` with every request that may change something, and a page cannot forge either header."""
    origin = request.headers.get("Origin")
    is_own = origin is None or (origin == own_origin if own_origin else origin.partition("://")[2] == request.host)
    if not is_own or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise WorkupError("forbidden", "A request from another site's page needs an API key.")
