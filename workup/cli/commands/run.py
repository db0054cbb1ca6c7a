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
    no_input: Annotated[
        bool, typer.Option("--no-input", help="Stop at a question or a wait for findings, and read no reply.")
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run a case through the stages. Exits 1 if it fails or is left waiting for a person.

    Answers to the model's questions, and findings that a stage waits for, are read from standard input. /done ends an
    interview. Ctrl-C stops the run, and --resume goes on with it.
    """
    from workup.cli import replies
    from workup.cli.outputs import status_of
    from workup.cli.watch import watch
    from workup.client import attach
    from workup.datasets.cases import example_case, read_case, read_inputs
    from workup.types import ResumeRequest, WorkupRequest

    if resume and files:
        raise SetupError("A resumed work-up keeps its case and its files. To attach others, run a new one.")
    if resume and chain:
        raise SetupError("A resumed work-up keeps its chain. To go through another, run a new one.")
    is_typed = bool(chain) and not (case_file or example or files or no_input) and replies.is_terminal()
    if bool(resume) == bool(case_file or example or files or is_typed):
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
    has_options = bool(asked.model_dump(exclude_defaults=True))
    case = WorkupRequest(case=replies.read_opening()) if is_typed else None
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
            workup = session.client.workup(str(resume).strip())
            earlier = [job.id for job in workup.jobs if job.ended]
            if has_options and workup.waiting_for and workup.waiting_for.turn:
                raise SetupError("The work-up waits for an answer, so its options cannot change. Give --resume alone.")
            if has_options or workup.status not in ("queued", "running", "needs_input"):
                workup = session.client.resume(workup, asked)
        if workup.release != session.stages.release:
            session = replace(session, stages=session.client.stages(workup.release))
        workup = watch(session, workup, as_json, not no_input, earlier)
    raise typer.Exit(status_of(workup) != "succeeded")
