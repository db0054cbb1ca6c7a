"""The options of `workup batch`. `workup.evaluation.batch` does the work."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from workup.cli.commands.options import (
    AsJson,
    Encoding,
    GroupOption,
    OnCut,
    OnLimit,
    StageList,
    Url,
    from_options,
    split_commas,
)
from workup.cli.terminal import print_json, print_result, print_status
from workup.errors import SetupError

app = typer.Typer()

_TEMPORARY_SERVER_SLOTS = 16

# `workup compare` and `workup run` take some of these too.
Sheet = Annotated[
    str | None, Option(help="The sheet to read in a workbook. Default: the one that has the prompt column.")
]
PromptColumn = Annotated[
    str | None,
    Option(
        help="The column that has each row's prompt or case. Default: messages or prompt, and with --workup also case."
    ),
]
AttachColumn = Annotated[
    list[str] | None,
    Option(help="A column with the paths of letters, images, video or audio to attach. Repeat it for several columns."),
]
AttachRoot = Annotated[
    Path | None,
    Option(
        metavar="FOLDER",
        help="The folder that attachment paths are relative to, and must stay inside. Default: the input file's "
        "folder.",
    ),
]
AnswerColumn = Annotated[
    str | None, Option(help="The column that has the right answers to score against. Default: response.")
]
AnswerField = Annotated[
    list[str] | None,
    Option(
        metavar="A.B",
        help="Score only this field of a JSON output. For a work-up it starts with the stage, as in ddx.differential. "
        "Repeat it for several fields. Default: every field in the answers.",
    ),
]
Labels = Annotated[str | None, Option(metavar="A,B,C", help="Make each output exactly one of these labels.")]
Instruction = Annotated[
    str | None, Option(help="Text to append to each prompt. {labels} in it is replaced by the labels.")
]
MaxNewTokens = Annotated[
    int | None,
    Option(help="The most tokens in each output. Default: 1024 for prompts, and each stage's own limit for work-ups."),
]
Temperature = Annotated[
    float | None,
    Option(
        help="The sampling temperature. 0 always takes the likeliest token. Default: 0.2 for prompts, and 0 for "
        "work-ups."
    ),
]
Seed = Annotated[int, Option(help="The random seed of the first row. Each later row adds one.")]
GroupColumn = Annotated[
    str | None,
    Option(help="The column that has each row's group, such as an encounter's id. A row with none uses --group."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Discard earlier results, and start again.")]
Backlog = Annotated[
    int | None,
    Option(
        min=1,
        max=256,
        help="The most rows to have on the server at once. Default: chosen from how many jobs its workers can run.",
    ),
]
Out = Annotated[
    Path,
    Option(
        metavar="FOLDER",
        help="The folder for the outputs. They hold the text, and erasing the jobs does not remove them.",
    ),
]
Chain = Annotated[
    str | None,
    Option(metavar="NAME", help="The stage chain to run, from the stage file's [chains]. Default: its `chain`."),
]
Release = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The release to run on. Default: the default release at the time that the batch begins."
    ),
]


@app.command()
def batch(
    context: typer.Context,
    given: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A JSONL, JSON, CSV, TSV or .xlsx file, or a folder of them.")
    ],
    out: Out,
    sheet: Sheet = None,
    encoding: Encoding = None,
    prompt_column: PromptColumn = None,
    attach_column: AttachColumn = None,
    attach_root: AttachRoot = None,
    answer_column: AnswerColumn = None,
    answer_field: AnswerField = None,
    stage: Annotated[
        str, Option(help="The stage whose adapter answers the prompts. `base` is the model with no adapter.")
    ] = "base",
    workup: Annotated[
        bool,
        Option(
            "--workup", help="Treat each row as a case, and run it through the chain of stages. --chain implies this."
        ),
    ] = False,
    chain: Chain = None,
    stages: StageList = None,
    skip_review: Annotated[
        bool,
        Option(
            "--skip-review",
            help="Do not hold work-ups for review. They are trial runs, which cannot be signed. This needs a "
            "reviewer's key.",
        ),
    ] = False,
    release: Release = None,
    no_template: Annotated[bool, Option("--no-template", help="Send prompts raw, with no chat template.")] = False,
    response_format: Annotated[
        Literal["auto", "text", "json"] | None,
        Option(
            help="Whether outputs are free text or JSON. auto is the stage's own format. Default: text for base, and "
            "auto for a stage or with --schema."
        ),
    ] = None,
    schema: Annotated[
        Path | None, Option(metavar="FILE", help="A file with the JSON Schema that every output must fit.")
    ] = None,
    labels: Labels = None,
    no_constrain: Annotated[
        bool,
        Option(
            "--no-constrain",
            help="Let the model write without a grammar. With --labels, the label is then looked for in its text.",
        ),
    ] = False,
    marker: Annotated[str | None, Option(help="Drop this phrase, and everything after it, from each prompt.")] = None,
    instruction: Instruction = None,
    shuffle_labels: Annotated[
        bool,
        Option(
            "--shuffle-labels",
            help="Shuffle the labels wherever a prompt lists them. Each row also runs in a second order, to measure "
            "how often the order changes the answer.",
        ),
    ] = False,
    confidence: Annotated[
        bool,
        Option(
            "--confidence",
            help="Report the model's confidence, and the accuracy at each confidence threshold. With --labels, the "
            "likeliest whole label is chosen.",
        ),
    ] = False,
    max_error: Annotated[
        float | None,
        Option(
            help="Find the `review.below` threshold that keeps each field's error rate under this in unreviewed "
            "cases. It implies --confidence. Default: 0.05."
        ),
    ] = None,
    max_new_tokens: MaxNewTokens = None,
    on_limit: OnLimit = None,
    on_cut: OnCut = None,
    temperature: Temperature = None,
    top_p: Annotated[
        float | None,
        Option(
            help="Sample only from the likeliest tokens that make up this probability. Default: 0.95 for prompts, and "
            "1 for work-ups."
        ),
    ] = None,
    repetition_penalty: Annotated[
        float | None,
        Option(
            help="Values above 1 discourage repeated tokens. Default: 1.05 for prompts, and the model's own value for "
            "work-ups."
        ),
    ] = None,
    seed: Seed = 42,
    group: GroupOption = None,
    group_column: GroupColumn = None,
    max_files: Annotated[
        int | None, Option(min=1, help="Run only this many files of a folder, in order of name.")
    ] = None,
    max_rows: Annotated[int | None, Option(help="Run only this many rows of each file.")] = None,
    overwrite: Overwrite = False,
    prefix: Annotated[
        str, Option(help="The text put before an input file's name to make its output's name.")
    ] = "biomistral_pred_",
    form: Annotated[
        Literal["jsonl", "json", "csv", "xlsx"] | None,
        Option("--format", help="The output files' format. Default: the same as the input's."),
    ] = None,
    slots: Annotated[
        int | None,
        Option(
            min=1,
            max=256,
            help="How many jobs to run at once, if this command starts a temporary server. Default: WORKUP_SLOTS, or "
            "16.",
        ),
    ] = None,
    backlog: Backlog = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run every row of a file, and score the outputs.

    Example: workup batch questions.csv --out results --labels yes,no

    Each row needs a `prompt` or `messages` column, or with --workup a `case`. Rows that have the right answer in a
    `response` column are scored.

    If it stops, run the same command again to resume. Exits 1 if any row failed.
    """
    from workup.cli.reports.batch import format_summary
    from workup.cli.reports.progress import TerminalReporter
    from workup.cli.session import open_session
    from workup.datasets.paths import output_paths
    from workup.evaluation.batch.runner import Batch
    from workup.evaluation.journal import lock_output_folder
    from workup.evaluation.options import BatchOptions
    from workup.system import load_settings
    from workup.types import read_json

    as_typed = {name: value for name, value in context.params.items() if name in BatchOptions.model_fields}
    parsed: dict[str, Any] = {
        "stages": split_commas(stages and stages.lower()),
        "stage": stage.strip().lower(),
        "labels": split_commas(labels),
    }
    parsed |= {"workup": workup or chain is not None, "confidence": confidence or max_error is not None}
    if max_error is not None and not 1e-6 <= max_error < 1:
        raise SetupError("--max-error: give a rate between 0 and 1, such as 0.05.")
    more_parsed = {"schema": schema and read_json(schema), "template": not no_template, "constrain": not no_constrain}
    options = from_options(BatchOptions, **as_typed | parsed | more_parsed)
    outputs = output_paths(given, out, prefix, form, max_files, print_status)
    settings = load_settings(url=url, slots=slots)
    slots = settings.slots if "slots" in settings.model_fields_set else _TEMPORARY_SERVER_SLOTS
    runner = Batch(
        options, overwrite, TerminalReporter(), lambda *done: None if as_json else print_result(format_summary(*done))
    )
    runner.max_error = max_error or runner.max_error
    with lock_output_folder(out):
        if files := runner.prepare(outputs):
            with open_session(url, worker=True, slots=slots) as session:
                runner.run(session.client, files, session.backlog(backlog))
                if session.stages.notice:
                    print_status(session.stages.notice)
    if as_json:
        print_json({"files": sorted(runner.reports, key=lambda report: report["input"])})
    raise typer.Exit(not runner.succeeded)
