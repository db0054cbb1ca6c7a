"""Commands that run Workup's processes, and that check the machine for them."""

import os
import signal
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from workup.cli.commands.options import AsJson
from workup.cli.terminal import print_json, print_status

if TYPE_CHECKING:
    from workup.system import Settings

app = typer.Typer()

Port = Annotated[int, typer.Option(min=1, max=65_535, help="The port to listen on.")]
ApiPort = Annotated[int, typer.Option(min=1, max=65_535, envvar="PORT", help="The port to listen on.")]
Slots = Annotated[
    int | None, typer.Option(min=1, max=256, help="How many jobs the worker runs at once. Default: WORKUP_SLOTS, or 1.")
]


@app.command()
def serve(
    port: Port = 8000,
    slots: Slots = None,
    flower: Annotated[bool, typer.Option("--flower", help="Also run Flower, Celery's monitoring dashboard.")] = False,
    flower_port: Annotated[int, typer.Option(min=1, max=65_535, help="The port for Flower to listen on.")] = 5555,
) -> None:
    """Run the API, the console and a worker on this machine.

    It listens on 127.0.0.1 only, and also starts Redis unless REDIS_URL is set. With no model set, it runs a small
    demonstration model. Ctrl-C stops everything.
    """
    from workup.cli.stack.launch import StackOptions, run_stack
    from workup.cli.stack.servers import publish_url
    from workup.system import load_settings, local_key

    settings = load_settings(slots=slots)
    environment = {"WORKUP_SLOTS": str(settings.slots)}
    if "log_format" not in settings.model_fields_set and sys.stderr.isatty():
        environment["WORKUP_LOG_FORMAT"] = "text"
    plan = StackOptions(port, flower_port=flower_port if flower else None, environment=environment)
    with suppress(KeyboardInterrupt), run_stack(settings, plan, print_status) as url, publish_url(settings, url):
        print_status(
            f"Workup is running. Console and API: {url}" + flower * f"  Flower: http://127.0.0.1:{flower_port}"
        )
        if settings.uses_local_key and settings.auth == "on":
            print_status(f"To sign in to the console, open {url}/#key={local_key.read_or_generate(settings.data_dir)}")
        if flower:
            _tell_flower_login(settings)
        while True:
            signal.pause()


@app.command()
def api(
    port: ApiPort = 8000,
    host: Annotated[
        str | None,
        typer.Option(
            help="The address to listen on. Default: every interface if a key or single sign-on is configured, and "
            "otherwise 127.0.0.1."
        ),
    ] = None,
) -> None:
    """Run only the API and the console.

    It needs Redis (REDIS_URL) and the database. Jobs wait until a `workup worker` runs.
    """
    from workup.cli.stack import commands
    from workup.system import LOOPBACK, load_settings

    settings = load_settings()
    is_configured = settings.auth == "on" and (settings.oidc_issuer or not settings.uses_local_key)
    may_serve_network = is_configured or settings.allow_network_without_key
    exec_command(
        commands.python_module("workup_api", "api", host or ("0.0.0.0" if may_serve_network else LOOPBACK), str(port))
    )


@app.command()
def worker(
    slots: Slots = None,
    example: Annotated[
        bool, typer.Option("--example", help="If no model is set, run the demonstration model.")
    ] = False,
    check: Annotated[
        bool,
        typer.Option("--check", help="Do not start a worker. Exit 0 if one is ready on this host, and otherwise 1."),
    ] = False,
) -> None:
    """Run only a worker.

    It loads the model and runs jobs. It needs the same Redis (REDIS_URL) and database as the API.
    """
    from workup.cli.stack import commands

    if check:
        sys.exit(None if _worker_is_ready() else "No worker on this host is ready.")
    flags = {"WORKUP_SLOTS": slots, "WORKUP_EXAMPLE": example}
    exec_command(
        commands.python_module("workup_worker", "worker"), {name: str(value) for name, value in flags.items() if value}
    )


@app.command("flower")
def run_flower(
    port: Port = 5555,
    host: Annotated[
        str | None,
        typer.Option(
            help="The address to listen on. Default: every interface if WORKUP_FLOWER_AUTH is set, and otherwise "
            "127.0.0.1."
        ),
    ] = None,
) -> None:
    """Run only Flower, Celery's monitoring dashboard.

    It needs Redis (REDIS_URL). Set its login with WORKUP_FLOWER_AUTH=user:password, or else one is generated.
    """
    from workup.broker import Broker
    from workup.cli.stack import commands
    from workup.system import LOOPBACK, load_settings

    settings = load_settings()
    # Flower reads only Celery's events, so it needs Redis but neither the database nor a key.
    with (broker := Broker(settings)).as_setup_errors():
        broker.redis.ping()
    command = commands.flower(settings, host or ("0.0.0.0" if settings.flower_auth else LOOPBACK), port)
    _tell_flower_login(settings)
    exec_command(*command)


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check the installation, and say what to fix.

    It checks the settings, Redis, the database, the keys, the stage file, the device, the model and the adapters. Exits
    1 if it finds an error.
    """
    from workup.cli.doctor import run_checks

    findings = []
    for finding in run_checks():
        findings.append(finding)
        if not as_json:
            print(f"{finding.level.upper():8}{finding.subject}: {finding.message}", flush=True)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    raise typer.Exit(any(finding.level == "error" for finding in findings))


@app.command()
def check_device(
    random_7b: Annotated[
        bool,
        typer.Option(
            "--random-7b", help="Use random weights in the shape of Mistral-7B, instead of the configured model."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check that batching changes no output on this device.

    It also times the fast and the plain runner. Exits 2 if it cannot run.
    """
    from workup.cli.stack import commands

    flags = [flag for flag, given in {"--random-7b": random_7b, "--json": as_json}.items() if given]
    exec_command(commands.python_module("workup_worker.checks.device", "worker", *flags))


def _tell_flower_login(settings: "Settings") -> None:
    from workup.cli.stack.commands import generated_flower_login
    from workup.system.local_key import FLOWER_PASSWORD

    if generated_flower_login(settings):
        print_status(f"Flower's user is workup, and its password is in {settings.data_dir / FLOWER_PASSWORD}")


def _worker_is_ready() -> bool:
    from workup.db import Database
    from workup.jobs import workers
    from workup.system import load_settings

    with Database(load_settings()).read() as tx:
        live = workers.live(tx) if tx.has_table("wu_workers") else []
    return any(each.status == "ready" and each.name.endswith(f"@{socket.gethostname()}") for each in live)


def exec_command(command: list[str], environment: dict[str, str] | None = None) -> NoReturn:
    """Replaces this process with the command, so that a process manager's signals reach the command directly."""
    os.execve(command[0], command, {**os.environ, **(environment or {})})
