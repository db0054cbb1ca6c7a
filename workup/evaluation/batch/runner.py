"""Runs all the files of a batch, and reports on each. An invalid file is reported, and the others still run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from workup.client import Client
from workup.datasets.reader import is_workbook
from workup.datasets.records import MissingHeader, OutputRow
from workup.errors import SetupError, WorkupError, pluralize
from workup.evaluation import releases
from workup.evaluation.batch.files import BatchFile, prepare_file
from workup.evaluation.journal import JournalState
from workup.evaluation.metrics.review_thresholds import DEFAULT_MAX_ERROR
from workup.evaluation.metrics.summary import Summary
from workup.evaluation.options import BatchOptions
from workup.evaluation.reporting import Reporter
from workup.types import Release, Releases


@dataclass
class Batch:
    options: BatchOptions
    overwrite: bool
    reporter: Reporter
    # Called with each output file that is complete.
    on_summary: Callable[[Path, Summary], None]
    # The error rate that the suggested review threshold must stay under.
    max_error: float = DEFAULT_MAX_ERROR
    # A report for each file that has finished, failed or been skipped.
    reports: list[dict[str, Any]] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        """Whether every row of every file succeeded."""
        return not any(report["error"] or report.get("failed") for report in self.reports)

    def prepare(self, outputs: dict[Path, Path]) -> list[BatchFile]:
        """Checks the files, which needs no server, and returns those that have work left."""
        if self.options.sheet and not any(map(is_workbook, outputs)):
            raise SetupError("--sheet is for workbooks, which end in .xlsx.")
        has_text = not all(map(is_workbook, outputs))
        return [file for source, output in outputs.items() if (file := self._prepare(source, output, has_text))]

    def run(self, client: Client, files: list[BatchFile], backlog: int) -> None:
        try:
            for file, release in zip(files, self._releases_of(client, files), strict=True):
                self._run(client, file, release, backlog)
        except (KeyboardInterrupt, WorkupError):
            if done := sum(file.done for file in files):
                again = "Run it again without --overwrite" if self.overwrite else "Run it again"
                self.reporter.report(f"Stopped, with {pluralize(done, 'row')} safe on disk. {again} to go on.")
            raise

    def _prepare(self, source: Path, output: Path, beside_text: bool) -> BatchFile | None:
        """A workbook that has no prompts and is next to text files is skipped, since it may be their codebook."""
        try:
            found = prepare_file(source, output, self.options, self.overwrite)
        except SetupError as error:
            if isinstance(error, MissingHeader) and is_workbook(source) and beside_text:
                self.reporter.report(f"{source}: skipped. {error}")
            else:
                self._report(source, output, error=error.message)
            return None
        if isinstance(found, BatchFile):
            for remark in found.profile.remarks.values():
                self.reporter.report(f"{source}: {remark}")
            if found.done:
                self.reporter.report(
                    f"{source}: going on after {found.done:,} of {pluralize(found.profile.rows, 'row')}."
                )
            return found
        self.reporter.report(f"{source}: skipped, since {output} is there. --overwrite runs it again.")
        self._report(source, output, found.summary if found else None, skipped=True)
        return None

    def _run(self, client: Client, file: BatchFile, release: Release, backlog: int) -> None:
        # Failures from before a resume are reported again, so that this run's report is complete.
        for result in file.journal:
            self._report_failure(file, result)
        results = file.run(client, release.pin, backlog)
        for result in self.reporter.track(results, file.source.name, file.profile.rows, file.done):
            file.done += 1
            self._report_failure(file, result)
        try:
            file.finish(partial(self.reporter.track, title="Writing", total=file.profile.rows))
            self._report(file.source, file.journal.output, file.state.summary)
        except SetupError as error:
            self._report(file.source, file.journal.output, error=error.message)

    def _releases_of(self, client: Client, files: list[BatchFile]) -> list[Release]:
        """A file that has begun keeps its release even if the default has changed. Files not yet begun use it too."""
        known, named = releases.wait_for_default(client), self.options.release
        begun = [_original_release(known, file.state) for file in files]
        joined = next(filter(None, begun), None) or releases.find_release(known, named or str(known.default))
        for release in {each.name: each for each in (joined, *filter(None, begun))}.values():
            releases.check_ready(release)
            releases.check_stages(stages := client.stages(release.name), self.options)
            if reviewed := releases.reviewed_stages(stages, self.options):
                self.reporter.report(
                    f"Rows that are held at {' or '.join(reviewed)} join the reviewers' queue, and count as failed. "
                    "To score the model alone, give --skip-review."
                )
            if release.name != (named or known.default):
                default = "" if named else f" The default is now {known.default}."
                self.reporter.report(f"It stays on the release {release.name}, on which it began.{default}")
        return [each or joined for each in begun]

    def _report(self, source: Path, output: Path, summary: Summary | None = None, **ending: Any) -> None:
        facts = {"input": str(source), "output": str(output), "skipped": False, "error": None, **ending}
        if summary:
            summary.choose_thresholds(self.max_error)
        self.reports.append(facts | (summary.model_dump() if summary else {}))
        if error := facts["error"]:
            self.reporter.report(f"Error: {error}")
        elif summary:
            self.on_summary(output, summary)

    def _report_failure(self, file: BatchFile, result: OutputRow) -> None:
        if result["error"]:
            self.reporter.report(f"{file.source}, line {result['line']}: {result['error']}")


def _original_release(known: Releases, state: JournalState) -> Release | None:
    """The release that has the stages which the file began with, preferring the one with the same name."""
    if state.release is None:
        return None
    matching = [each for each in known.releases if each.sha256 == state.release_sha256]
    found = min(matching, key=lambda each: (each.name != state.release, each.state != "ready"), default=None)
    if found and found.state == "ready":
        return found
    cause = f"The release {found.name} is {found.state}" if found else "This server does not have its stages"
    advice = "Add it again to go on, or give --overwrite to start again."
    raise SetupError(f"This batch began on {state.release}. {cause}. {advice}")
