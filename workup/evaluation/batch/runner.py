"""Takes a batch's files to their end, and reports on each. A bad file is reported, and the others still run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from workup.client import Client
from workup.datasets.reader import is_workbook
from workup.datasets.records import NoHeader, OutputRow
from workup.errors import SetupError, WorkupError, counted
from workup.evaluation import releases
from workup.evaluation.batch.files import BatchFile, prepare
from workup.evaluation.journal import State
from workup.evaluation.metrics.holds import DEFAULT_MAX_ERROR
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
    # The error rate that a review threshold must keep.
    max_error: float = DEFAULT_MAX_ERROR
    # One for each file that has finished, failed or was skipped.
    reports: list[dict[str, Any]] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        """Whether every row of every file did."""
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
                self.reporter.tell(f"Stopped, with {counted(done, 'row')} safe on disk. {again} to go on.")
            raise

    def _prepare(self, source: Path, output: Path, beside_text: bool) -> BatchFile | None:
        """A workbook with no prompts that lies beside text files is something else, such as their codebook."""
        try:
            found = prepare(source, output, self.options, self.overwrite)
        except SetupError as error:
            if isinstance(error, NoHeader) and is_workbook(source) and beside_text:
                self.reporter.tell(f"{source}: skipped. {error}")
            else:
                self._report(source, output, error=error.message)
            return None
        if isinstance(found, BatchFile):
            for remark in found.profile.remarks.values():
                self.reporter.tell(f"{source}: {remark}")
            if found.done:
                self.reporter.tell(f"{source}: going on after {found.done:,} of {counted(found.profile.rows, 'row')}.")
            return found
        self.reporter.tell(f"{source}: skipped, since {output} is there. --overwrite runs it again.")
        self._report(source, output, found.summary if found else None, skipped=True)
        return None

    def _run(self, client: Client, file: BatchFile, release: Release, backlog: int) -> None:
        # The rows that failed before a resume are told again, so that one run's report is whole.
        for result in file.journal:
            self._tell_failure(file, result)
        results = file.run(client, release.pin, backlog)
        for result in self.reporter.track(results, file.source.name, file.profile.rows, file.done):
            file.done += 1
            self._tell_failure(file, result)
        try:
            file.finish(partial(self.reporter.track, title="Writing", total=file.profile.rows))
            self._report(file.source, file.journal.output, file.state.summary)
        except SetupError as error:
            self._report(file.source, file.journal.output, error=error.message)

    def _releases_of(self, client: Client, files: list[BatchFile]) -> list[Release]:
        """A file that has begun keeps its release, wherever the default has moved. The others join it."""
        known, named = releases.wait_for_default(client), self.options.release
        begun = [_begun_on(known, file.state) for file in files]
        joined = next(filter(None, begun), None) or releases.named(known, named or str(known.default))
        for release in {each.name: each for each in (joined, *filter(None, begun))}.values():
            releases.check_ready(release)
            releases.check_stages(stages := client.stages(release.name), self.options)
            if reviewed := releases.reviewed_stages(stages, self.options):
                self.reporter.tell(
                    f"Rows that are held at {' or '.join(reviewed)} join the reviewers' queue, and count as failed. "
                    "To score the model alone, give --skip-review."
                )
            if release.name != (named or known.default):
                default = "" if named else f" The default is now {known.default}."
                self.reporter.tell(f"It stays on the release {release.name}, on which it began.{default}")
        return [each or joined for each in begun]

    def _report(self, source: Path, output: Path, summary: Summary | None = None, **ending: Any) -> None:
        facts = {"input": str(source), "output": str(output), "skipped": False, "error": None, **ending}
        if summary:
            summary.choose_thresholds(self.max_error)
        self.reports.append(facts | (summary.model_dump() if summary else {}))
        if error := facts["error"]:
            self.reporter.tell(f"Error: {error}")
        elif summary:
            self.on_summary(output, summary)

    def _tell_failure(self, file: BatchFile, result: OutputRow) -> None:
        if result["error"]:
            self.reporter.tell(f"{file.source}, line {result['line']}: {result['error']}")


def _begun_on(known: Releases, state: State) -> Release | None:
    """The release with the stages that the file began with, under its old name if that still has them."""
    if state.release is None:
        return None
    alike = [each for each in known.releases if each.sha256 == state.release_sha256]
    found = min(alike, key=lambda each: (each.name != state.release, each.state != "ready"), default=None)
    if found and found.state == "ready":
        return found
    cause = f"The release {found.name} is {found.state}" if found else "This server does not have its stages"
    advice = "Add it again to go on, or give --overwrite to start again."
    raise SetupError(f"This batch began on {state.release}. {cause}. {advice}")
