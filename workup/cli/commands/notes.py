"""`workup note` and `workup deliver`: print a work-up's note, and send it to the FHIR server again."""

import json
import time
from typing import Annotated, Literal

import typer

from workup.cli.commands.options import AsJson, Url, connected
from workup.cli.terminal import show, show_json

app = typer.Typer()

WorkupId = Annotated[str, typer.Argument(metavar="ID", help="A work-up's id.")]
# Longer than one try may take.
_WAIT_SECONDS = 40
_POLL_SECONDS = 0.25


@app.command()
def note(
    workup_id: WorkupId,
    form: Annotated[
        Literal["markdown", "html", "fhir"], typer.Option("--format", help="fhir is an R4 transaction Bundle.")
    ] = "markdown",
    url: Url = None,
) -> None:
    """Print a work-up's note, with its patient and signers. It says what is not signed."""
    with connected(url) as session:
        text = session.client.note(session.client.workup(workup_id.strip()), form)
    if form == "fhir":
        return show_json(json.loads(text))
    show(text.removesuffix("\n"))


@app.command()
def deliver(workup_id: WorkupId, as_json: AsJson = False, url: Url = None) -> None:
    """Send a work-up's signed note, or its rejection, to the FHIR server again. Exits 1 unless that succeeds."""
    from workup.cli.outputs import describe_delivery

    with connected(url) as session:
        workup, end = session.client.deliver(session.client.workup(workup_id.strip())), time.monotonic() + _WAIT_SECONDS
        while (now := workup.delivery) and now.state == "pending" and not now.code and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)
            workup = session.client.workup(workup.id)
    if as_json:
        show_json(workup)
    elif now:
        show(describe_delivery(now))
    raise typer.Exit(not (now and now.state == "delivered"))
