"""The `workup` command. A command imports what it needs when it runs, so that `--help` answers at once."""

import signal
import sys

import typer

from workup.cli import processes
from workup.errors import WorkupError

app = typer.Typer(
    help="Language-model generation as durable, auditable jobs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(processes.app)


def main() -> None:
    # As with Ctrl-C, whatever a command has started is stopped in order.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        app(prog_name="workup")
    except WorkupError as error:
        sys.exit(f"Error: {error}")
