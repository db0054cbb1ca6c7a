"""Takes a batch's files to their end, and reports on each. A bad file is reported, and the others still run."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from workup.cli.batch import releases
from workup.cli.batch.backlog import backlog_for
from workup.cli.batch.files import START_AGAIN, Task, prepare
from workup.cli.batch.progress import tell_above, with_bar
from workup.cli.batch.reader import is_workbook
from workup.cli.batch.recipe import Recipe
from workup.cli.batch.records import NoHeader
from workup.cli.batch.report import describe
from workup.cli.batch.results import OutputRow
from workup.cli.batch.summary import Summary
from workup.cli.session import Session, connected
from workup.cli.terminal import counted, show, show_json, tell
from workup.errors import SetupError, WorkupError
from workup.system import load_settings
from workup.types import INITIAL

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
        self._pin(session, tasks)
        backlog = self.backlog or backlog_for(session.slots(), session.server.own)
        for task in tasks:
            # The rows that failed before a resume are told again, so that one run's report is whole.
            for result in task.journal:
                _tell_failure(task, result)
            results = task.run(session.client, backlog)
            for result in with_bar(results, task.source.name, task.survey.rows, task.done):
                task.done += 1
                _tell_failure(task, result)
            try:
                task.finish(partial(with_bar, title="Writing", total=task.survey.rows))
                self._report(task.source, task.journal.output, task.state.summary)
            except SetupError as error:
                self._report(task.source, task.journal.output, error=error.message)
        if session.stages.notice:
            tell(session.stages.notice)

    def _pin(self, session: Session, tasks: list[Task]) -> None:
        """A file that has begun keeps its release, wherever the default has moved. The others join it."""
        client = session.client
        if not (self.recipe.release or session.stages.release or any(task.state.release for task in tasks)):
            return releases.check_stages(session.stages, self.recipe)
        known, named = client.releases(), self.recipe.release
        begun = [task.state.release or (INITIAL if task.done else None) for task in tasks]
        joined = named or next(filter(None, begun), str(known.default))
        for name in {each or joined for each in begun}:
            try:
                releases.check_ready(releases.named(known, name))
            except SetupError as error:
                raise (error if named else SetupError(f"This batch began on {name}. {error} {START_AGAIN}")) from None
            releases.check_stages(client.stages(name), self.recipe)
            if not named and name != known.default:
                tell(f"It stays on the release {name}, on which it began. The default is now {known.default}.")
        for task, own in zip(tasks, begun, strict=True):
            task.pin(own or joined)

    def _report(self, source: Path, output: Path, summary: Summary | None = None, **ending: Any) -> None:
        facts = {"input": str(source), "output": str(output), "skipped": False, "error": None, **ending}
        self._reports.append(facts | (summary.model_dump() if summary else {}))
        if error := facts["error"]:
            tell(f"Error: {error}")
        elif summary and not self.as_json:
            show(describe(output, summary))


def _tell_failure(task: Task, result: OutputRow) -> None:
    if result["error"]:
        tell_above(f"{task.source}, line {result['line']}: {result['error']}")
