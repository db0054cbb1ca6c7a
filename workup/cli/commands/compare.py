"""The options of `workup compare`. `workup.evaluation.compare` does the work."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from workup.cli.commands import batch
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
from workup.cli.terminal import print_json, print_result
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.evaluation.compare.cases import FileCases, PastCases
    from workup.evaluation.reporting import Reporter

app = typer.Typer()

_MAX_PAST = 10_000
# The only options allowed with --past. Everything else about a past work-up stays as it was submitted.
_OPTIONS_FOR_PAST = {"workup", "chain", "stages", "max_new_tokens", "on_limit", "on_cut"}


@app.command()
def compare(
    context: typer.Context,
    a: Annotated[str, Argument(metavar="A", help="The baseline release, such as the current default.")],
    b: Annotated[str, Argument(metavar="B", help="The candidate release.")],
    out: batch.Out,
    given: Annotated[
        Path | None, Argument(metavar="[CASES]", help="A file of cases, in any format that `workup batch` reads.")
    ] = None,
    past: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            max=_MAX_PAST,
            help="Compare your newest N work-ups (everyone's, with an admin's key), instead of a file of CASES.",
        ),
    ] = None,
    fail_if_worse: Annotated[
        bool,
        Option("--fail-if-worse", help="Exit 1 if B scores lower than A on any field, or fails in more cases."),
    ] = False,
    margin: Annotated[
        float, Option(min=0, max=1, help="How far a score may fall without counting as worse, such as 0.02.")
    ] = 0,
    answer_column: batch.AnswerColumn = None,
    answer_field: batch.AnswerField = None,
    workup: Annotated[
        bool,
        Option("--workup", help="Treat each row as a case for a work-up. This is the default unless --stage is given."),
    ] = False,
    chain: batch.Chain = None,
    stages: StageList = None,
    stage: Annotated[str | None, Option(help="Treat each row as a prompt for this stage's adapter.")] = None,
    labels: batch.Labels = None,
    instruction: batch.Instruction = None,
    sheet: batch.Sheet = None,
    encoding: Encoding = None,
    prompt_column: batch.PromptColumn = None,
    attach_column: batch.AttachColumn = None,
    attach_root: batch.AttachRoot = None,
    max_new_tokens: batch.MaxNewTokens = None,
    on_limit: OnLimit = None,
    on_cut: OnCut = None,
    temperature: batch.Temperature = None,
    seed: batch.Seed = 42,
    group: GroupOption = None,
    group_column: batch.GroupColumn = None,
    max_rows: Annotated[int | None, Option(help="Run only this many rows of the file.")] = None,
    overwrite: batch.Overwrite = False,
    backlog: batch.Backlog = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Run cases on two releases, and report what changed.

    Example: workup compare v1 v2 cases.csv --out trial

    The output folder gets summary.json, changes.csv and comparison.jsonl. Cases that have right answers are scored.

    If it stops, run the same command again to resume. Exits 1 if any case could not be compared.
    """
    from workup.cli.reports.compare import format_comparison
    from workup.cli.reports.progress import TerminalReporter
    from workup.cli.session import open_session
    from workup.evaluation.compare.cases import FileCases
    from workup.evaluation.compare.runner import Comparison
    from workup.evaluation.journal import lock_output_folder

    if (given is None) == (past is None):
        raise SetupError("Give either a file of CASES or --past N.")
    if not 0 <= margin <= 1:
        raise SetupError("--margin: give a number from 0 to 1.")
    if stage is None and (labels or instruction):
        raise SetupError("--labels and --instruction are for prompts. Name the stage that answers them with --stage.")
    read = {"stages": split_commas(stages and stages.lower()), "stage": stage and stage.strip().lower()}
    typed = context.params | read | {"labels": split_commas(labels), "workup": workup or bool(chain) or stage is None}
    reporter = TerminalReporter()
    cases = _cases(given, past, typed, reporter)
    if fail_if_worse and isinstance(cases, FileCases) and not cases.has_answers():
        raise SetupError(f"--fail-if-worse needs right answers, and {given} has none. Give --answer-column.")
    with lock_output_folder(out), open_session(url, worker=True) as session:
        runner = Comparison(session.client, (a, b), cases, out, overwrite, lambda: session.backlog(backlog), reporter)
        figures, pairs = runner.complete(margin)
        print_json(figures) if as_json else print_result(format_comparison(figures, pairs))
    raise typer.Exit(bool(figures.left_out or (fail_if_worse and figures.worse)))


def _cases(
    given: Path | None, past: int | None, typed: dict[str, Any], reporter: "Reporter"
) -> "FileCases | PastCases":
    from workup.datasets.paths import check_source
    from workup.datasets.reader import is_workbook
    from workup.evaluation.compare.cases import FileCases, PastCases
    from workup.evaluation.compare.output import CHANGES_FILE, PAIRS_FILE, SUMMARY_FILE
    from workup.evaluation.options import BatchOptions

    options = from_options(
        BatchOptions, **{name: value for name, value in typed.items() if name in BatchOptions.model_fields}
    )
    if given is None:
        if misplaced := sorted(options.model_dump(exclude_defaults=True).keys() - _OPTIONS_FOR_PAST):
            raise SetupError(f"--{misplaced[0].replace('_', '-')} is for a file of CASES, and not for --past.")
        return PastCases(past or 0, options)
    if given.is_dir():
        raise SetupError(f"{given} is a folder. Give one file of cases.")
    check_source(given)
    if options.sheet and not is_workbook(given):
        raise SetupError("--sheet is for workbooks, which end in .xlsx.")
    if given.resolve() in [Path(typed["out"], name).resolve() for name in (PAIRS_FILE, CHANGES_FILE, SUMMARY_FILE)]:
        raise SetupError(f"An output would take the place of {given}. Change --out.")
    return FileCases(given, options, reporter)
