"""`workup run`: runs one work-up, and shows its progress."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from workup.cli.commands.batch import Chain
from workup.cli.commands.options import (
    AsJson,
    Encoding,
    GroupOption,
    OnCut,
    OnLimit,
    StageList,
    Url,
    from_options,
    open_session,
    split_commas,
)
from workup.errors import SetupError

app = typer.Typer()


@app.command()
def run(
    case_file: Annotated[
        str | None, typer.Argument(help="A file with the case, as plain text or JSON. Give - to read standard input.")
    ] = None,
    example: Annotated[
        bool, typer.Option("--example", help="Run one of the example cases. CASE_FILE may give its name.")
    ] = False,
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--attach",
            metavar="FILE",
            help="A PDF, DOCX, text, image, video or audio file to attach to the case. Repeat it for several files.",
        ),
    ] = None,
    encoding: Encoding = None,
    chain: Chain = None,
    stages: StageList = None,
    release: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The release to run on. Default: the default release, or with --resume the work-up's own.",
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="STAGE=TEXT",
            help="Extra text for a stage, such as findings. STAGE=@FILE reads it from a file. Repeat it for several "
            "stages.",
        ),
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="ID", help="Continue this work-up from where it stopped.")
    ] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most tokens in each output. Default: each stage's own limit.")
    ] = None,
    on_limit: OnLimit = None,
    on_cut: OnCut = None,
    group: GroupOption = None,
    no_input: Annotated[
        bool,
        typer.Option(
            "--no-input", help="Never read standard input for a reply. Exit if the work-up needs an answer or findings."
        ),
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run one case through a chain of stages.

    Example: workup run case.txt --attach referral.pdf

    Answers to the model's questions, and findings that a stage waits for, are read from standard input. /done ends an
    interview. Ctrl-C stops the run, and --resume continues it.

    Exits 1 if the work-up fails, or is left waiting for a person.
    """
    from workup.cli import replies
    from workup.cli.outputs import effective_status
    from workup.cli.watch import watch
    from workup.client import attach
    from workup.datasets.cases import example_case, read_case, read_inputs
    from workup.types import ResumeRequest, WorkupRequest

    if resume and files:
        raise SetupError("A resumed work-up keeps its case and its files. To attach others, run a new one.")
    if resume and chain:
        raise SetupError("A resumed work-up keeps its chain. To go through another, run a new one.")
    reads_case_from_terminal = bool(chain) and not (case_file or example or files or no_input) and replies.is_terminal()
    if bool(resume) == bool(case_file or example or files or reads_case_from_terminal):
        raise SetupError("Give either a CASE_FILE or --resume ID. `workup run --example` runs an example case.")
    request = from_options(
        ResumeRequest,
        stages=split_commas(stages and stages.lower()),
        inputs=read_inputs(inputs or [], encoding),
        max_new_tokens=max_new_tokens,
        on_limit=on_limit,
        on_cut=on_cut,
        group=group,
        release=release,
    )
    has_options = bool(request.model_dump(exclude_defaults=True))
    case = WorkupRequest(case=replies.read_case_from_terminal()) if reads_case_from_terminal else None
    if example or case_file:
        case = read_case(example_case(case_file)) if example else read_case(Path(str(case_file)), encoding)
    if files and case:
        case.case = attach(case.case, files, encoding)
    elif files:
        case = WorkupRequest(case=attach("", files, encoding))
    with open_session(url, worker=True) as session:
        session.slots()
        # Someone is waiting at the terminal, so it gets high priority unless the case file sets one.
        request.priority = case.priority if case and "priority" in case.model_fields_set else "high"
        earlier: list[str] = []
        if case:
            request.inputs = case.inputs | request.inputs
            if chain is not None:
                case.chain = chain
            workup = session.client.submit(case.model_copy(update=request.model_dump(exclude_unset=True)))
        else:
            workup = session.client.workup(str(resume).strip())
            earlier = [job.id for job in workup.jobs if job.ended]
            if has_options and workup.waiting_for and workup.waiting_for.turn:
                raise SetupError("The work-up waits for an answer, so its options cannot change. Give --resume alone.")
            if has_options or workup.status not in ("queued", "running", "needs_input"):
                workup = session.client.resume(workup, request)
        if workup.release != session.stages.release:
            session = replace(session, stages=session.client.stages(workup.release))
        workup = watch(session, workup, as_json, not no_input, earlier)
    raise typer.Exit(effective_status(workup) != "succeeded")
