"""The `workup` command."""

import io
import signal
import sys
from typing import Annotated

import typer

from workup.cli.commands import (
    accounts,
    audit,
    batch,
    compare,
    dataset,
    init,
    jobs,
    notes,
    processes,
    releases,
    run,
    storage,
    train,
)
from workup.cli.terminal import escape_controls, print_result
from workup.errors import WorkupError

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for commands in (run, batch, init, processes, accounts, audit, jobs, notes, releases, compare, dataset, train, storage):
    app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print_result(f"workup {version('workup')}")
        raise typer.Exit


@app.callback()
def _workup(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run language-model generation as durable, auditable jobs.

    Try `workup run --example` to run an example case, or `workup serve` to start the API and the console.

    A job is one generation. A stage is one step, with its own prompt and adapter. A work-up takes a case through a
    chain of stages. A release is a named set of stages and adapters.

    Commands that need a server use --url, WORKUP_URL or a running `workup serve`, and otherwise start a temporary one.
    Their API key is WORKUP_API_KEY, REMOTE_API_KEY or the local key.
    """


def main() -> None:
    # These signals act like Ctrl-C, so that a command shuts down whatever it started.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A model may write characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="workup")
    except WorkupError as error:
        sys.exit(escape_controls(f"Error: {error}"))
    except OSError as error:
        sys.exit(escape_controls(f"Error: {error.filename or 'A file or connection'}: {error.strerror or error}."))
