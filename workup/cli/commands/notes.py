"""`workup note` and `workup deliver`: print a work-up's note, and send it to the FHIR server again."""

import json
import time
from typing import Annotated, Literal

import typer

from workup.cli.commands.options import AsJson, Url, open_session
from workup.cli.terminal import print_json, print_result

app = typer.Typer()

WorkupId = Annotated[str, typer.Argument(metavar="ID", help="A work-up's id.")]
# Longer than one delivery attempt can take.
_WAIT_SECONDS = 40
_POLL_SECONDS = 0.25


@app.command()
def note(
    workup_id: WorkupId,
    form: Annotated[
        Literal["markdown", "html", "fhir"],
        typer.Option("--format", help="The note's format. fhir is a FHIR R4 transaction Bundle."),
    ] = "markdown",
    url: Url = None,
) -> None:
    """Print a work-up's note.

    The note names the patient and the signers, and marks anything that is not signed.
    """
    with open_session(url) as session:
        text = session.client.note(session.client.workup(workup_id.strip()), form)
    if form == "fhir":
        return print_json(json.loads(text))
    print_result(text.removesuffix("\n"))


@app.command()
def deliver(workup_id: WorkupId, as_json: AsJson = False, url: Url = None) -> None:
    """Send a work-up's note to the FHIR server again.

    This sends the latest signed note or, if the work-up was rejected, its retraction. Exits 1 unless the attempt
    succeeds.
    """
    from workup.cli.outputs import describe_delivery

    with open_session(url) as session:
        workup, end = session.client.deliver(session.client.workup(workup_id.strip())), time.monotonic() + _WAIT_SECONDS
        while (now := workup.delivery) and now.state == "pending" and not now.code and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)
            workup = session.client.workup(workup.id)
    if as_json:
        print_json(workup)
    elif now:
        print_result(describe_delivery(now))
    raise typer.Exit(not (now and now.state == "delivered"))
