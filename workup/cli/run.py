"""`workup run`: one work-up, shown as it goes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from workup.cli.options import AsJson, NewGroup, StageList, Url, from_options, listed
from workup.cli.terminal import show, show_json, tell
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.cli.server import Session
    from workup.jobs import Workup

app = typer.Typer()


@app.command()
def run(
    case_file: Annotated[str | None, typer.Argument(help="Plain text or JSON. - is standard input.")] = None,
    example: Annotated[bool, typer.Option("--example", help="Run an example case. CASE_FILE may name one.")] = False,
    stages: StageList = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="STAGE=TEXT", help="Extra text for a stage, or STAGE=@FILE.")
    ] = None,
    resume: Annotated[str | None, typer.Option(metavar="ID", help="Go on from where this work-up stopped.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="Default: each stage's own limit.")] = None,
    on_limit: Annotated[Literal["fail", "close"] | None, typer.Option(help="For JSON that runs out of tokens.")] = None,
    group: NewGroup = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run a case through the stages. Exits 1 unless all succeed. Ctrl-C cancels it."""
    from workup.cli.cases import example_case, read_case, read_inputs
    from workup.cli.server import connected
    from workup.requests import ResumeRequest

    if bool(resume) == bool(case_file or example):
        raise SetupError("Give either a CASE_FILE or --resume ID. `workup run --example` runs an example case.")
    asked = from_options(
        ResumeRequest,
        stages=listed(stages and stages.lower()),
        inputs=read_inputs(inputs or []),
        max_new_tokens=max_new_tokens,
        on_limit=on_limit,
        group=group,
    )
    case = None if resume else read_case(example_case(case_file) if example else Path(str(case_file)))
    with connected(url, worker=True) as session:
        session.slots()
        # Someone is waiting for it, so it goes first unless the file says otherwise.
        asked.priority = case.priority if case and "priority" in case.model_fields_set else "high"
        if case:
            asked.inputs = case.inputs | asked.inputs
            workup = session.client.submit(case.model_copy(update=asked.model_dump(exclude_unset=True)))
        else:
            workup = session.client.resume(session.client.workup(str(resume).strip()), asked)
        workup = _watch(session, workup, as_json)
    raise typer.Exit(workup.status != "succeeded")


def _watch(session: "Session", workup: "Workup", as_json: bool) -> "Workup":
    from workup.cli.following import follow
    from workup.cli.outputs import describe_ending, describe_job

    with session.cancelling(workup):
        tell(f"Work-up {workup.id}\n")
        workup = follow(session, workup, lambda job: None if as_json else show(describe_job(job, session.stages)))
    closing = [describe_ending(workup)]
    if as_json:
        show_json(workup)
        closing += [f"{job.stage}: {job.error.message}" for job in workup.jobs if job.error and job.status == "failed"]
    if workup.status != "succeeded" or workup.jobs[-1].stage != session.stages.chain[-1]:
        closing.append(f"To go on: workup run --resume {workup.id}")
    (tell if as_json else show)("\n".join([*closing, *filter(None, [session.stages.notice])]))
    return workup
