"""`workup dataset` and `workup drift`: what reviewers have accepted, and how often they had to correct it."""

from pathlib import Path
from typing import Annotated

import typer

from workup.cli.commands.options import AsJson, Url, check_target, connected
from workup.cli.terminal import counted, show, show_json, table, tell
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


@app.command()
def drift(
    weeks: Annotated[int, typer.Option(help="This week and those before it.")] = 12,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show how often reviewers corrected and rejected outputs, by week, release, stage and field."""
    with connected(url) as session:
        found = session.client.drift(weeks)
    if as_json:
        return show_json(found)
    if not found.items:
        return tell(f"No output since {found.weeks[0]} has been signed, corrected or rejected.")
    rows = [["WEEK", "RELEASE", "STAGE", "REVIEWED", "CORRECTED", "REJECTED", "CORRECTED FIELDS"]]
    for each in found.items:
        rates = f"{each.corrected} ({each.correction_rate:.0%})", f"{each.rejected} ({each.rejection_rate:.0%})"
        fields = ", ".join(f"{place} {field.correction_rate:.0%}" for place, field in each.fields.items())
        rows.append([str(each.week), each.release or "-", each.stage, str(each.reviewed), *rates, fields])
    show(table(rows))
