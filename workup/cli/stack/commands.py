"""The command line of each process. The API and the worker are separate packages, so they are run, never imported."""

import sys
from importlib.util import find_spec

from workup.errors import SetupError
from workup.system import Settings, check_port, is_loopback, local_key

_MODULES_BY_EXTRA = {
    "api": ("flask", "gunicorn", "flower"),
    "worker": ("torch", "transformers", "peft"),
    "train": ("trl", "datasets", "torch", "peft"),
}


def require_extra(extra: str) -> None:
    if missing := [each for each in _MODULES_BY_EXTRA[extra] if find_spec(each) is None]:
        raise SetupError(f"This needs {missing[0]}, which is not installed. Install Workup with its `{extra}` extra.")


def python_module(name: str, extra: str, *arguments: str) -> list[str]:
    require_extra(extra)
    # -P keeps files in the current folder from shadowing a library.
    return [sys.executable, "-P", "-m", name, *arguments]


def generated_flower_login(settings: Settings) -> str | None:
    """Returns `user:password`, or None if the operator has set a login or turned authentication off."""
    if settings.flower_auth or settings.auth == "off":
        return None
    return f"workup:{local_key.read_or_generate(settings.data_dir, local_key.FLOWER_PASSWORD)}"


def flower(settings: Settings, host: str, port: int) -> tuple[list[str], dict[str, str]]:
    """Flower's command line and environment. Passwords go in the environment, since anyone can read a command line."""
    from workup.broker.connection import redis_url
    from workup.broker.messages import celery_url

    auth = settings.flower_auth.get_secret_value() if settings.flower_auth else None
    if auth is not None and not all(auth.partition(":")):
        raise SetupError("WORKUP_FLOWER_AUTH must look like user:password.")
    # Flower splits its setting into separate logins at each comma, and cannot compare non-ASCII text.
    if auth is not None and ("," in auth or not auth.isascii()):
        raise SetupError("Flower cannot take a login with a comma or a non-ASCII character. Change WORKUP_FLOWER_AUTH.")
    if not (auth or is_loopback(host)):
        raise SetupError(
            f"Without a login of your own Flower serves loopback only, not {host}. "
            "Set WORKUP_FLOWER_AUTH=user:password."
        )
    auth = auth or generated_flower_login(settings)
    check_port(host, port)
    command = python_module(
        "celery", "api", "--quiet", "flower", f"--address={host}", f"--port={port}", "--logging=error"
    )
    return command, {
        "CELERY_BROKER_URL": celery_url(redis_url(settings)),
        **({"FLOWER_BASIC_AUTH": auth} if auth else {}),
    }
