"""`workup batch`: its options. `workup.evaluation.batch` runs it."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from workup.cli.commands.options import AsJson, Encoding, NewGroup, OnCut, OnLimit, StageList, Url, from_options, listed
from workup.cli.terminal import show, show_json, tell
from workup.errors import SetupError

app = typer.Typer()

_OWN_SLOTS = 16

# `workup compare` and `workup run` take some of these too.
Sheet = Annotated[str | None, Option(help="Of a workbook. Default: the one that has the prompts.")]
PromptColumn = Annotated[str | None, Option(help="Default: messages or prompt; for --workup, case too.")]
AttachColumn = Annotated[
    list[str] | None, Option(help="Holds paths of letters, images, video or audio. Repeat it for several columns.")
]
AttachRoot = Annotated[
    Path | None, Option(metavar="FOLDER", help="Where those paths start, and must stay. Default: INPUT's folder.")
]
AnswerColumn = Annotated[str | None, Option(help="The right answers, to score against. Default: response.")]
AnswerField = Annotated[
    list[str] | None,
    Option(metavar="A.B", help="Score this field. Repeat it for several. Default: each in the answers."),
]
Labels = Annotated[str | None, Option(metavar="A,B,C", help="The output is one of these.")]
Instruction = Annotated[str | None, Option(help="Append this to each prompt. {labels} lists the labels.")]
MaxNewTokens = Annotated[int | None, Option(help="Default: 1024; for --workup, each stage's limit.")]
Temperature = Annotated[float | None, Option(help="0 is greedy. Default: 0.2; for --workup, 0.")]
Seed = Annotated[int, Option(help="The first row's. Each row's is one more.")]
GroupColumn = Annotated[str | None, Option(help="Each row's group, such as its encounter's id.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Discard earlier results, and start again.")]
Backlog = Annotated[
    int | None, Option(min=1, max=256, help="The most rows on the server at once. Default: by its slots.")
]
Out = Annotated[Path, Option(metavar="FOLDER", help="Where the outputs go.")]
Chain = Annotated[str | None, Option(metavar="NAME", help="One of the stage file's named chains.")]
Release = Annotated[str | None, Option(metavar="NAME", help="Default: the one that is live when it begins.")]


@app.command()
def batch(
    context: typer.Context,
    given: Annotated[Path, typer.Argument(metavar="INPUT", help="A JSONL, JSON, CSV or .xlsx file, or a folder.")],
    out: Out,
    sheet: Sheet = None,
    encoding: Encoding = None,
    prompt_column: PromptColumn = None,
    attach_column: AttachColumn = None,
    attach_root: AttachRoot = None,
    answer_column: AnswerColumn = None,
    answer_field: AnswerField = None,
    stage: Annotated[str, Option(help="The stage whose adapter answers the prompts.")] = "base",
    workup: Annotated[bool, Option("--workup", help="Each row is a case, to go through the chain.")] = False,
    chain: Chain = None,
    stages: StageList = None,
    skip_review: Annotated[
        bool, Option("--skip-review", help="Hold no row for review. It needs a reviewer's key, and none can be signed.")
    ] = False,
    release: Release = None,
    no_template: Annotated[bool, Option("--no-template", help="Send prompts raw, with no chat template.")] = False,
    response_format: Annotated[
        Literal["auto", "text", "json"] | None, Option(help="Default: text on base, auto on a stage.")
    ] = None,
    schema: Annotated[Path | None, Option(metavar="FILE", help="A JSON Schema for every output.")] = None,
    labels: Labels = None,
    no_constrain: Annotated[bool, Option("--no-constrain", help="Let it write freely, then find the label.")] = False,
    marker: Annotated[str | None, Option(help="Cut each prompt where this phrase begins.")] = None,
    instruction: Instruction = None,
    shuffle_labels: Annotated[
        bool, Option("--shuffle-labels", help="Shuffle the labels' order, and run each row in a second order too.")
    ] = False,
    confidence: Annotated[
        bool, Option("--confidence", help="Report it, and the accuracy at each threshold. Labels are scored whole.")
    ] = False,
    max_error: Annotated[
        float | None, Option(help="Find the `review.below` that keeps each field's errors under this. Default: 0.05.")
    ] = None,
    max_new_tokens: MaxNewTokens = None,
    on_limit: OnLimit = None,
    on_cut: OnCut = None,
    temperature: Temperature = None,
    top_p: Annotated[float | None, Option(help="Default: 0.95; for --workup, 1.")] = None,
    repetition_penalty: Annotated[float | None, Option(help="Default: 1.05; for --workup, the model's.")] = None,
    seed: Seed = 42,
    group: NewGroup = None,
    group_column: GroupColumn = None,
    max_files: Annotated[int | None, Option(min=1, help="Only the first files of a folder.")] = None,
    max_rows: Annotated[int | None, Option(help="Only the first rows of each file.")] = None,
    overwrite: Overwrite = False,
    prefix: Annotated[str, Option(help="Goes before an input's name to name its output.")] = "biomistral_pred_",
    form: Annotated[
        Literal["jsonl", "json", "csv", "xlsx"] | None, Option("--format", help="Default: the input's.")
    ] = None,
    slots: Annotated[
        int | None, Option(min=1, max=256, help="For a stack of its own. Default: WORKUP_SLOTS, or 16.")
    ] = None,
    backlog: Backlog = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run every row of a file or a folder, and score the answers. Run it again to resume. Exits 1 if a row failed."""
    from workup.cli.reports.batch import describe
    from workup.cli.reports.progress import TerminalReporter
    from workup.cli.session import connected
    from workup.datasets.paths import outputs_for
    from workup.evaluation.batch.runner import Batch
    from workup.evaluation.journal import lock_output_folder
    from workup.evaluation.options import BatchOptions
    from workup.system import load_settings
    from workup.types import read_json

    as_typed = {name: value for name, value in context.params.items() if name in BatchOptions.model_fields}
    read: dict[str, Any] = {
        "stages": listed(stages and stages.lower()),
        "stage": stage.strip().lower(),
        "labels": listed(labels),
    }
    read |= {"workup": workup or chain is not None, "confidence": confidence or max_error is not None}
    if max_error is not None and not 1e-6 <= max_error < 1:
        raise SetupError("--max-error: give a rate between 0 and 1, such as 0.05.")
    read_too = {"schema": schema and read_json(schema), "template": not no_template, "constrain": not no_constrain}
    options = from_options(BatchOptions, **as_typed | read | read_too)
    outputs = outputs_for(given, out, prefix, form, max_files, tell)
    settings = load_settings(url=url, slots=slots)
    slots = settings.slots if "slots" in settings.model_fields_set else _OWN_SLOTS
    runner = Batch(options, overwrite, TerminalReporter(), lambda *done: None if as_json else show(describe(*done)))
    runner.max_error = max_error or runner.max_error
    with lock_output_folder(out):
        if files := runner.prepare(outputs):
            with connected(url, worker=True, slots=slots) as session:
                runner.run(session.client, files, session.backlog(backlog))
                if session.stages.notice:
                    tell(session.stages.notice)
    if as_json:
        show_json({"files": sorted(runner.reports, key=lambda report: report["input"])})
    raise typer.Exit(not runner.succeeded)
