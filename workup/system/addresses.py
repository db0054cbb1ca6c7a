"""Checks and formats the hosts, ports and URLs that Workup's processes listen on and connect to."""

import ipaddress
import socket
from contextlib import suppress

from workup.errors import SetupError

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_this_machine(host: str) -> bool:
    """Whether a connection to this host stays on this machine. That includes 0.0.0.0, which servers print in logs."""
    name = host.lower().removesuffix(".")
    return is_loopback(name) or name in ("0.0.0.0", "::", socket.gethostname().lower()) or name.endswith(".localhost")


def is_http_url(text: str) -> bool:
    """Uses the parser of httpx, which will call the URL. It is imported late, since the GPU benchmark lacks it."""
    import httpx

    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 65_536
    return False


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def check_port(host: str, port: int) -> int:
    """Returns the port if a server could listen on it, and otherwise raises `SetupError`. Port 0 picks a free one."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
            return int(server.getsockname()[1])
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SetupError(
            f"Cannot listen on {join_address(host, port)}: {cause}. Stop what uses that port, or choose another."
        ) from None


def free_port() -> int:
    return check_port(LOOPBACK, 0)
