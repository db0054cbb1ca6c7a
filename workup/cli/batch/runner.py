"""Takes a batch's files to their end, and reports on each. A bad file is reported, and the others still run."""

import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from workup.cli.batch.backlog import backlog_for
from workup.cli.batch.files import Task, prepare
from workup.cli.batch.reader import is_workbook
from workup.cli.batch.recipe import Recipe
from workup.cli.batch.records import NoHeader
from workup.cli.batch.report import describe
from workup.cli.batch.results import OutputRow
from workup.cli.batch.summary import Summary
from workup.cli.session import Session, connected
from workup.cli.terminal import counted, inert, show, show_json, tell
from workup.errors import SetupError, WorkupError
from workup.system import load_settings

_OWN_SLOTS = 16


@dataclass
class Batch:
    recipe: Recipe
    overwrite: bool
    as_json: bool
    url: str | None
    slots: int | None
    backlog: int | None
    _reports: list[dict[str, Any]] = field(default_factory=list)

    def complete(self, outputs: dict[Path, Path]) -> bool:
        """Whether every row of every file succeeded. The files are checked before any server is started."""
        settings = load_settings(url=self.url, slots=self.slots)
        if self.recipe.sheet and not any(map(is_workbook, outputs)):
            raise SetupError("--sheet is for workbooks, which end in .xlsx.")
        has_text = not all(map(is_workbook, outputs))
        tasks = [task for source, output in outputs.items() if (task := self._prepare(source, output, has_text))]
        if tasks:
            slots = settings.slots if "slots" in settings.model_fields_set else _OWN_SLOTS
            try:
                with connected(self.url, worker=True, slots=slots) as session:
                    self._run(session, tasks)
            except (KeyboardInterrupt, WorkupError):
                if done := sum(task.done for task in tasks):
                    again = "Run it again without --overwrite" if self.overwrite else "Run it again"
                    tell(f"Stopped, with {counted(done, 'row')} safe on disk. {again} to go on.")
                raise
        if self.as_json:
            show_json({"files": sorted(self._reports, key=lambda report: report["input"])})
        return not any(report["error"] or report.get("failed") for report in self._reports)

    def _prepare(self, source: Path, output: Path, beside_text: bool) -> Task | None:
        """A workbook with no prompts that lies beside text files is something else, such as their codebook."""
        try:
            found = prepare(source, output, self.recipe, self.overwrite)
        except SetupError as error:
            if isinstance(error, NoHeader) and is_workbook(source) and beside_text:
                tell(f"{source}: skipped. {error}")
            else:
                self._report(source, output, error=error.message)
            return None
        if isinstance(found, Task):
            for remark in found.survey.remarks.values():
                tell(f"{source}: {remark}")
            if found.done:
                tell(f"{source}: going on after {found.done:,} of {counted(found.survey.rows, 'row')}.")
            return found
        tell(f"{source}: skipped, since {output} is there. --overwrite runs it again.")
        self._report(source, output, found.summary if found else None, skipped=True)
        return None

    def _run(self, session: Session, tasks: list[Task]) -> None:
        self._check_stages(session)
        backlog = self.backlog or backlog_for(session.slots(), session.server.own)
        # Rows come in bursts, so the rate is the whole run's. A log gets the bar only now and then.
        pause = 0.1 if sys.stderr.isatty() else 10
        bar: dict[str, Any] = {"smoothing": 0, "leave": False, "mininterval": pause, "delay": pause}
        for task in tasks:
            # The rows that failed before a resume are told again, so that one run's report is whole.
            for result in task.journal:
                _tell_failure(task, result)
            results = task.run(session.client, backlog)
            for result in tqdm(results, inert(task.source.name), task.survey.rows, initial=task.done, **bar):
                task.done += 1
                _tell_failure(task, result)
            try:
                task.finish(partial(tqdm, desc="Writing", total=task.survey.rows, **bar))
                self._report(task.source, task.journal.output, task.state.summary)
            except SetupError as error:
                self._report(task.source, task.journal.output, error=error.message)
        if session.stages.notice:
            tell(session.stages.notice)

    def _check_stages(self, session: Session) -> None:
        """The API would refuse these row by row."""
        if self.recipe.attach_column and session.stages.media in ([], ["embeddings"]):
            raise SetupError("--attach-column: this model takes no images, PDFs, video or audio.")
        chain, part = session.stages.chain, self.recipe.stages
        if part and part != [stage for stage in chain if stage in part]:
            raise SetupError(f"--stages: choose from {', '.join(chain)}, once each and in that order.")
        field, ahead = self.recipe.answer_field, part or chain
        if self.recipe.workup and field and field.partition(".")[0] not in ahead:
            raise SetupError(f"--answer-field: with --workup it starts with a stage, as in {ahead[-1]}.FIELD.")

    def _report(self, source: Path, output: Path, summary: Summary | None = None, **ending: Any) -> None:
        facts = {"input": str(source), "output": str(output), "skipped": False, "error": None, **ending}
        self._reports.append(facts | (summary.model_dump() if summary else {}))
        if error := facts["error"]:
            tell(f"Error: {error}")
        elif summary and not self.as_json:
            show(describe(output, summary))


def _tell_failure(task: Task, result: OutputRow) -> None:
    if result["error"]:
        tqdm.write(inert(f"{task.source}, line {result['line']}: {result['error']}"), sys.stderr)
