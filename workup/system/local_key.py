"""The API key that is generated in the data folder when none is configured, and which servers a client sends it to.

Any account on the machine can listen on a free port. So an API that uses the key locks a file in the data folder that
is named after its address, and a client sends the key only while that file is locked.
"""

import secrets
from pathlib import Path
from typing import IO

from workup.errors import SetupError
from workup.system.addresses import LOOPBACK, is_loopback
from workup.system.files import file_lock, write_private

API_KEY, FLOWER_PASSWORD = "api.key", "flower.password"
_WILDCARDS = {"0.0.0.0": LOOPBACK, "::": "::1"}


def read(folder: Path, name: str = API_KEY) -> str | None:
    try:
        return (folder / name).read_text("ascii").strip() or None
    except (OSError, ValueError):
        return None


def read_or_generate(folder: Path, name: str = API_KEY, replace: bool = False) -> str:
    if not replace and (found := read(folder, name)):
        return found
    try:
        with file_lock(folder / name):
            if replace or not (found := read(folder, name)):
                write_private(folder / name, (found := secrets.token_hex(32)) + "\n")
            return str(found)
    except OSError as error:
        raise SetupError(f"Cannot write {folder / name}: {error.strerror}. Set WORKUP_DATA_DIR.") from None


def announce_server(folder: Path, host: str, port: int) -> IO[bytes]:
    """Marks this address as the folder's server. The lock lasts until the file is closed, in forked processes too."""
    import fcntl

    file = _server_file(folder, _WILDCARDS.get(host, host), port).open("wb")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def verified_server_host(folder: Path, host: str, port: int) -> str | None:
    """The address of this folder's server, if `host` and `port` refer to it.

    Connect to the returned address, since `localhost` could also reach another account's server over IPv6.
    """
    hosts = [LOOPBACK, "::1"] if host == "localhost" else [_WILDCARDS.get(host, host)]
    return next((each for each in hosts if is_loopback(each) and _is_locked(_server_file(folder, each, port))), None)


def _server_file(folder: Path, host: str, port: int) -> Path:
    return folder / f"api-{host}-{port}.lock"


def _is_locked(path: Path) -> bool:
    """Probes with a shared lock, so that one client's probe never looks like a server to another client."""
    try:
        with path.open("rb") as file:
            # Imported here because the client also runs on Windows, which has no fcntl and never runs a server.
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
