"""`workup dataset`: what reviewers have accepted, to train on."""

from pathlib import Path
from typing import Annotated

import typer

from workup.cli.commands.options import Url, check_target, connected
from workup.cli.terminal import counted, show, table, tell
from workup.errors import SetupError

app = typer.Typer()


@app.command()
def dataset(
    file: Annotated[Path, typer.Argument(help="Where to write it. It holds the text, so only you may read it.")],
    stage: Annotated[str | None, typer.Option(help="Only this stage.")] = None,
    include_unsigned: Annotated[
        bool, typer.Option("--include-unsigned", help="Also write the amendments that nobody has signed.")
    ] = False,
    url: Url = None,
) -> None:
    """Write each signed stage as a prompt and completion for TRL, and show how often reviewers changed each stage."""
    from workup.datasets.examples import write_examples

    check_target(file)
    with connected(url) as session:
        written = write_examples(file, session.client.dataset(stage, include_unsigned=include_unsigned))
        counts = session.client.review_counts()
    if not written:
        reviewed = ", ".join(dict.fromkeys(each.stage for each in counts)) or "none"
        wanted = f"is signed{' or amended' * include_unsigned}, is not rejected, and still has its text"
        advice = "" if include_unsigned else " --include-unsigned adds the amendments that nobody has signed."
        raise SetupError(f"No such output {wanted}. Reviewed stages: {reviewed}.{advice}")
    tell(f"Wrote {counted(written, 'example')} to {file}. An erasure does not reach that file.")
    rows = [
        [each.release or "-", each.stage, str(each.reviewed), f"{each.changed} ({each.changed / each.reviewed:.0%})"]
        for each in counts
        if stage in (None, each.stage)
    ]
    show(table([["RELEASE", "STAGE", "REVIEWED", "CHANGED"], *rows]))
