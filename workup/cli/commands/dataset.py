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
    url: Url = None,
) -> None:
    """Write each signed or amended stage as a chat, in JSON Lines, and show how often reviewers changed each stage."""
    from workup.system import replacing

    check_target(file)
    with connected(url) as session, replacing(file) as lines:
        written = sum(bool(lines.write(f"{each.model_dump_json()}\n")) for each in session.client.dataset(stage))
        counts = session.client.review_counts()
        if not written:
            reviewed = ", ".join(dict.fromkeys(each.stage for each in counts)) or "none"
            wanted = "is signed or amended, is not rejected, and still has its text"
            raise SetupError(f"No such output {wanted}. Reviewed stages: {reviewed}.")
    tell(f"Wrote {counted(written, 'example')} to {file}. An erasure does not reach that file.")
    rows = [
        [each.release or "-", each.stage, str(each.reviewed), f"{each.changed} ({each.changed / each.reviewed:.0%})"]
        for each in counts
        if stage in (None, each.stage)
    ]
    show(table([["RELEASE", "STAGE", "REVIEWED", "CHANGED"], *rows]))
