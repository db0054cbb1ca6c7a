"""`workup dataset` and `workup drift`: what reviewers have accepted, and how often they had to amend it."""

from pathlib import Path
from typing import Annotated

import typer

from workup.cli.commands.options import AsJson, Url, check_output_file, open_session
from workup.cli.terminal import format_table, print_json, print_result, print_status
from workup.errors import SetupError, pluralize

app = typer.Typer()


@app.command()
def dataset(
    file: Annotated[
        Path,
        typer.Argument(help="The JSON Lines file to write. It holds patient text, so only your account can read it."),
    ],
    stage: Annotated[str | None, typer.Option(help="Export only this stage's outputs.")] = None,
    include_unsigned: Annotated[
        bool, typer.Option("--include-unsigned", help="Also write the amendments that nobody has signed.")
    ] = False,
    url: Url = None,
) -> None:
    """Export signed outputs as training data.

    Each line has a prompt and a completion, for `workup train` or TRL. It also shows how often reviewers changed each
    stage. Erasing a job does not remove its text from the file. This needs a reviewer's key.
    """
    from workup.datasets.examples import write_examples

    check_output_file(file)
    with open_session(url) as session:
        written = write_examples(file, session.client.dataset(stage, include_unsigned=include_unsigned))
        counts = session.client.review_counts()
    if not written:
        reviewed = ", ".join(dict.fromkeys(each.stage for each in counts)) or "none"
        wanted = f"is signed{' or amended' * include_unsigned}, is not rejected, and still has its text"
        advice = "" if include_unsigned else " --include-unsigned adds the amendments that nobody has signed."
        raise SetupError(f"No such output {wanted}. Reviewed stages: {reviewed}.{advice}")
    print_status(f"Wrote {pluralize(written, 'example')} to {file}. An erasure does not reach that file.")
    rows = [
        [each.release or "-", each.stage, str(each.reviewed), f"{each.changed} ({each.changed / each.reviewed:.0%})"]
        for each in counts
        if stage in (None, each.stage)
    ]
    print_result(format_table([["RELEASE", "STAGE", "REVIEWED", "CHANGED"], *rows]))


@app.command()
def drift(
    weeks: Annotated[int, typer.Option(help="How many weeks to show, including the current one.")] = 12,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show how often reviewers amend and reject outputs.

    The rates are by week, release, stage and field.
    """
    with open_session(url) as session:
        found = session.client.drift(weeks)
    if as_json:
        return print_json(found)
    if not found.items:
        return print_status(f"No output since {found.weeks[0]} has been signed, amended or rejected.")
    rows = [["WEEK", "RELEASE", "STAGE", "REVIEWED", "AMENDED", "REJECTED", "AMENDED FIELDS"]]
    for each in found.items:
        rates = f"{each.corrected} ({each.correction_rate:.0%})", f"{each.rejected} ({each.rejection_rate:.0%})"
        fields = ", ".join(f"{place} {field.correction_rate:.0%}" for place, field in each.fields.items())
        rows.append([str(each.week), each.release or "-", each.stage, str(each.reviewed), *rates, fields])
    print_result(format_table(rows))
