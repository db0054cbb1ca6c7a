"""The command line of each process. The API and the worker are run, never imported: they are other packages."""

import sys
from importlib.util import find_spec

from workup.errors import SetupError
from workup.system import Settings, check_port, is_loopback, local_key

_NEEDS = {
    "api": ("flask", "gunicorn", "flower"),
    "worker": ("torch", "transformers", "peft"),
    "train": ("trl", "datasets", "torch", "peft"),
}


def require(extra: str) -> None:
    if missing := [each for each in _NEEDS[extra] if find_spec(each) is None]:
        raise SetupError(f"This needs {missing[0]}, which is not installed. Install Workup with its `{extra}` extra.")


def module(name: str, extra: str, *arguments: str) -> list[str]:
    require(extra)
    # -P keeps the user's own files, in the current folder, from standing in for a library.
    return [sys.executable, "-P", "-m", name, *arguments]


def generated_flower_login(settings: Settings) -> str | None:
    """As `user:password`, unless the operator has set a login or has turned keys off."""
    if settings.flower_auth or settings.auth == "off":
        return None
    return f"workup:{local_key.read_or_generate(settings.data_dir, local_key.FLOWER_PASSWORD)}"


def flower(settings: Settings, host: str, port: int) -> tuple[list[str], dict[str, str]]:
    """With its environment. The passwords go there, since any user can read a command line."""
    from workup.broker.connection import redis_url
    from workup.broker.messages import celery_url

    auth = settings.flower_auth.get_secret_value() if settings.flower_auth else None
    if auth is not None and not all(auth.partition(":")):
        raise SetupError("WORKUP_FLOWER_AUTH must look like user:password.")
    # Flower splits its setting at each comma into separate logins, and cannot compare other than ASCII.
    if auth is not None and ("," in auth or not auth.isascii()):
        raise SetupError("Flower cannot take a login with a comma or a non-ASCII character. Change WORKUP_FLOWER_AUTH.")
    if not (auth or is_loopback(host)):
        raise SetupError(
            f"Without a login of your own Flower serves loopback only, not {host}. "
            "Set WORKUP_FLOWER_AUTH=user:password."
        )
    auth = auth or generated_flower_login(settings)
    check_port(host, port)
    command = module("celery", "api", "--quiet", "flower", f"--address={host}", f"--port={port}", "--logging=error")
    return command, {
        "CELERY_BROKER_URL": celery_url(redis_url(settings)),
        **({"FLOWER_BASIC_AUTH": auth} if auth else {}),
    }
