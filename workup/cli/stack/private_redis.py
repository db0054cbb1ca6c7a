"""The Redis that runs when `REDIS_URL` is unset. It listens on loopback, and requires a password."""

import asyncio
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from workup.cli.stack.children import ChildProcess
from workup.errors import SetupError
from workup.system import LOOPBACK, Settings, check_port, file_lock, free_port, write_private

_PACKAGE = "redis-server >=7.2,<9"
# Workup itself can lose everything in Redis. The append-only file lets users' canvas tasks survive a restart.
_CONFIG = """\
bind {host}
port {port}
requirepass {password}
dir ./
logfile redis.log
loglevel warning
save ""
appendonly yes
appendfsync everysec
maxmemory-policy noeviction
"""


def find_redis_server(settings: Settings, report: Callable[[str], None]) -> str:
    """The path of redis-server: the one on PATH, or else conda-forge's, which is installed in the user's cache."""
    if found := shutil.which("redis-server"):
        return found
    prefix = settings.cache_dir.resolve() / "redis"
    with file_lock(prefix):
        if not (prefix / "installed").exists():
            report("No redis-server is on PATH. Fetching conda-forge's.")
            _install(prefix)
            (prefix / "installed").touch()
    return str(prefix / "bin" / "redis-server")


def _install(prefix: Path) -> None:
    remedy = "Install redis-server, or set REDIS_URL."
    try:
        import rattler
    except ImportError:
        raise SetupError(f"No redis-server is on PATH, and py-rattler is not there to fetch one. {remedy}") from None

    async def install() -> None:
        gateway = rattler.Gateway(cache_dir=prefix.with_name("conda") / "repodata")
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [_PACKAGE], gateway=gateway, virtual_packages=machine)
        await rattler.install(records, prefix, cache_dir=prefix.with_name("conda") / "packages", show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(f"Could not fetch redis-server from conda-forge ({cause}). {remedy}") from None


def private_redis(settings: Settings, report: Callable[[str], None]) -> ChildProcess:
    """Writes Redis's config, and its URL for the other processes. The caller must hold the data folder's lock."""
    folder = settings.private_redis_folder
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    # Redis leaves these files behind if it is killed while rewriting its append-only file.
    for leftover in folder.glob("temp-*"):
        leftover.unlink()
    port, password = _port_and_password(settings.private_redis_file)
    write_private(folder / "redis.conf", _CONFIG.format(host=LOOPBACK, port=port, password=password))
    write_private(settings.private_redis_file, f"redis://:{password}@{LOOPBACK}:{port}/0")
    return ChildProcess("Redis", [find_redis_server(settings, report), "redis.conf"], folder=folder, stop_seconds=60)


def _port_and_password(file: Path) -> tuple[int, str]:
    """Reuses the last port and password if possible, so that a user's own Celery programs can reconnect."""
    last = urlsplit(file.read_text() if file.exists() else "")
    password = last.password or secrets.token_hex(32)
    try:
        return check_port(LOOPBACK, last.port or 0), password
    except SetupError:
        return free_port(), password
