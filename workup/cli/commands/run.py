"""`workup run`: one work-up, shown as it goes."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from workup.cli.commands.batch import Chain
from workup.cli.commands.options import (
    AsJson,
    Encoding,
    NewGroup,
    OnCut,
    OnLimit,
    StageList,
    Url,
    connected,
    from_options,
    listed,
)
from workup.errors import SetupError

app = typer.Typer()


@app.command()
def run(
    case_file: Annotated[str | None, typer.Argument(help="Plain text or JSON. - is standard input.")] = None,
    example: Annotated[bool, typer.Option("--example", help="Run an example case. CASE_FILE may name one.")] = False,
    files: Annotated[
        list[Path] | None,
        typer.Option("--attach", metavar="FILE", help="A PDF, DOCX, text, image, video or audio file. Repeatable."),
    ] = None,
    encoding: Encoding = None,
    chain: Chain = None,
    stages: StageList = None,
    release: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the live one; for --resume, the work-up's own.")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="STAGE=TEXT", help="Extra text for a stage, or STAGE=@FILE.")
    ] = None,
    resume: Annotated[str | None, typer.Option(metavar="ID", help="Go on from where this work-up stopped.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="Default: each stage's own limit.")] = None,
    on_limit: OnLimit = None,
    on_cut: OnCut = None,
    group: NewGroup = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run a case through the stages. Exits 1 if it fails or needs review. Ctrl-C cancels it."""
    from workup.cli.outputs import status_of
    from workup.cli.progress import watch
    from workup.client import attach
    from workup.datasets.cases import example_case, read_case, read_inputs
    from workup.types import ResumeRequest, WorkupRequest

    if resume and files:
        raise SetupError("A resumed work-up keeps its case and its files. To attach others, run a new one.")
    if resume and chain:
        raise SetupError("A resumed work-up keeps its chain. To go through another, run a new one.")
    if bool(resume) == bool(case_file or example or files):
        raise SetupError("Give either a CASE_FILE or --resume ID. `workup run --example` runs an example case.")
    asked = from_options(
        ResumeRequest,
        stages=listed(stages and stages.lower()),
        inputs=read_inputs(inputs or [], encoding),
        max_new_tokens=max_new_tokens,
        on_limit=on_limit,
        on_cut=on_cut,
        group=group,
        release=release,
    )
    case = None
    if example or case_file:
        case = read_case(example_case(case_file)) if example else read_case(Path(str(case_file)), encoding)
    if files and case:
        case.case = attach(case.case, files, encoding)
    elif files:
        case = WorkupRequest(case=attach("", files, encoding))
    with connected(url, worker=True) as session:
        session.slots()
        # Someone is waiting for it, so it goes first unless the file says otherwise.
        asked.priority = case.priority if case and "priority" in case.model_fields_set else "high"
        earlier: list[str] = []
        if case:
            asked.inputs = case.inputs | asked.inputs
            if chain is not None:
                case.chain = chain
            workup = session.client.submit(case.model_copy(update=asked.model_dump(exclude_unset=True)))
        else:
            before = session.client.workup(str(resume).strip())
            workup, earlier = session.client.resume(before, asked), [job.id for job in before.jobs]
        if workup.release != session.stages.release:
            session = replace(session, stages=session.client.stages(workup.release))
        workup = watch(session, workup, as_json, earlier)
    raise typer.Exit(status_of(workup) != "succeeded")
