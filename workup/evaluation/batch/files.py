"""One file of a batch: working out what is left to do, running its rows and writing its output."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from workup.client import Client
from workup.datasets import attachments
from workup.datasets.columns import InputColumns
from workup.datasets.records import OutputRow
from workup.datasets.writer import check_capacity, is_table, write_output
from workup.errors import SetupError
from workup.evaluation.backlog import map_in_order
from workup.evaluation.journal import Journal, JournalState
from workup.evaluation.metrics import rouge
from workup.evaluation.metrics.scorer import Scorer
from workup.evaluation.metrics.summary import summarise
from workup.evaluation.options import BatchOptions
from workup.evaluation.profile import FileProfile, profile_file
from workup.evaluation.reporting import START_AGAIN
from workup.evaluation.results import result_column_names, run_row
from workup.evaluation.rows import Row, attachments_of, read_rows, records_of
from workup.types import ReleasePin, hash_file, hash_text

_MISTAKE_COLUMNS = ("omitted", "invented")


@dataclass
class BatchFile:
    """A file that has rows left to run, or an output left to write."""

    source: Path
    options: BatchOptions
    journal: Journal
    state: JournalState
    profile: FileProfile
    done: int

    def run(self, client: Client, release: ReleasePin, backlog: int) -> Iterator[OutputRow]:
        """Yields each new result once it is in the journal."""

        def run(row: Row) -> OutputRow:
            # The key includes the attachments' hash, so that a row whose attachment changed does not get its old job.
            files = attachments.hash_attachments([row.files]) if row.files else ""
            key = "-".join(filter(None, ["batch", self.state.run, str(row.index), files, release.name]))
            return run_row(client, self.options, self.source.name, row, key, release)

        self.state.release, self.state.release_sha256 = release.name, release.sha256
        self.journal.save(self.state)
        rows = read_rows(self.source, self.options, self.done)
        return self.journal.append(map_in_order(run, rows, backlog, attrgetter("media_bytes")))

    def finish(self, track: Callable[[Iterator[OutputRow]], Iterable[OutputRow]]) -> None:
        """Writes the output, joining the journal's rows with the input's columns. `track` shows the progress."""
        self._check_unchanged()
        tally = rouge.RougeTally(self.options) if rouge.has_text_answers(self.journal, self.options) else None
        scorer = Scorer(self.journal, self.options)
        result_columns = [
            *result_column_names(self.options),
            *(rouge.COLUMNS if tally else ()),
            "release",
            *_MISTAKE_COLUMNS * scorer.has_lists,
        ]
        input_columns = InputColumns(self.profile.headings, result_columns, is_table(self.journal.output))
        long_cells = write_output(
            self.journal.output, result_columns, input_columns.names, track(self._joined(input_columns, tally, scorer))
        )
        self.state.summary = summary = summarise(self.journal, self.options)
        summary.rouge, summary.renamed, summary.long_cells = (
            tally.means() if tally else None,
            input_columns.renamed,
            long_cells,
        )
        summary.remarks, summary.release = list(self.profile.remarks.values()), self.state.release
        if self.options.attach_column:
            self.state.attached_sha256 = attachments.hash_attachments(result["attached"] for result in self.journal)
        self.journal.finish(self.state)

    def _joined(
        self, input_columns: InputColumns, tally: rouge.RougeTally | None, scorer: Scorer
    ) -> Iterator[OutputRow]:
        for result, record in zip(self.journal, records_of(self.source, self.options), strict=False):
            added = {"release": self.state.release, **(scorer.mistakes(result) if scorer.has_lists else {})}
            yield (tally.add(result) if tally else result) | added | input_columns.cells_of(record)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if hash_file(self.source) != self.state.input_sha256:
            # The journal may mix rows from before and after the change, so it must not be resumed with either file.
            self.journal.begin(JournalState(input_sha256="", options_sha256=self.state.options_sha256))
            raise SetupError(f"{self.source} changed while it ran. Run it again, which starts it afresh.")


def prepare_file(source: Path, output: Path, options: BatchOptions, overwrite: bool) -> BatchFile | JournalState | None:
    """Returns a `BatchFile` if there is work left, the state if the file is finished, or None for a foreign output.

    A foreign output is an existing file that no batch wrote. Earlier results are never discarded for an invalid input.
    """
    journal = Journal(output)
    state = None if overwrite else journal.load()
    if state is None and output.exists() and not overwrite:
        return None
    current = JournalState(
        input_sha256=hash_file(source), options_sha256=hash_text(options.model_dump_json(exclude_defaults=True))
    )
    begun = state and (output.exists() or (not state.summary and journal.recover()))
    if state and (state.input_sha256, state.options_sha256) != (current.input_sha256, current.options_sha256):
        if begun:
            changed = "other options" if state.input_sha256 == current.input_sha256 else f"another {source.name}"
            raise SetupError(f"{output} has rows from {changed}. {START_AGAIN}")
        state = None
    if state and state.summary and begun:
        if options.attach_column and state.attached_sha256 != attachments.hash_attachments(
            attachments_of(source, options)
        ):
            raise SetupError(f"{output} has rows from other attached files. {START_AGAIN}")
        journal.finish(state)
        return state
    profile = profile_file(source, options)
    most_columns = [*profile.headings, *result_column_names(options), *rouge.COLUMNS, "release", *_MISTAKE_COLUMNS]
    check_capacity(output, profile.rows, len(most_columns))
    if state is None or state.summary:
        journal.begin(state := current)
    done = journal.recover()
    if options.attach_column:
        _check_same_attachments(source, options, journal)
    return BatchFile(source, options, journal, state, profile, done)


def _check_same_attachments(source: Path, options: BatchOptions, journal: Journal) -> None:
    for result, files in zip(journal, attachments_of(source, options), strict=False):
        if result["job_id"] and result["attached"] != files:
            place = f"{source}, line {result['line']}"
            raise SetupError(f"A file of {place}, has changed or gone since it ran. {START_AGAIN}")
