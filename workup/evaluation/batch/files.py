"""A batch's files: what each still needs, and how one is run to its end."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from workup.client import Client
from workup.datasets import attachments
from workup.datasets.columns import OwnColumns
from workup.datasets.records import OutputRow
from workup.datasets.writer import check_capacity, is_table, write_output
from workup.errors import SetupError
from workup.evaluation.backlog import in_order
from workup.evaluation.journal import Journal, State
from workup.evaluation.metrics import rouge
from workup.evaluation.metrics.scorer import Scorer
from workup.evaluation.metrics.summary import summarise
from workup.evaluation.options import BatchOptions
from workup.evaluation.profile import FileProfile, profile_of
from workup.evaluation.reporting import START_AGAIN
from workup.evaluation.results import columns, run_row
from workup.evaluation.rows import Row, files_of, read_rows, records_of
from workup.types import Pin, hash_file, hash_text

_MISTAKES = ("omitted", "invented")


@dataclass
class BatchFile:
    """A file that has rows left to run, or an output left to write."""

    source: Path
    options: BatchOptions
    journal: Journal
    state: State
    profile: FileProfile
    done: int

    def run(self, client: Client, release: Pin, backlog: int) -> Iterator[OutputRow]:
        """Each new result, once it is safe on disk."""

        def run(row: Row) -> OutputRow:
            # A row whose file changed while it was on the server must not be given the old file's job.
            files = attachments.digest([row.files]) if row.files else ""
            key = "-".join(filter(None, ["batch", self.state.run, str(row.index), files, release.name]))
            return run_row(client, self.options, self.source.name, row, key, release)

        self.state.release, self.state.release_sha256 = release.name, release.sha256
        self.journal.save(self.state)
        rows = read_rows(self.source, self.options, self.done)
        return self.journal.append(in_order(run, rows, backlog, attrgetter("media_bytes")))

    def finish(self, watched: Callable[[Iterator[OutputRow]], Iterable[OutputRow]]) -> None:
        """Joins the journal's rows with the input's own columns. They pass through `watched`, as ROUGE takes time."""
        self._check_unchanged()
        tally = rouge.RougeTally(self.options) if rouge.has_texts(self.journal, self.options) else None
        scorer = Scorer(self.journal, self.options)
        ours = [*columns(self.options), *(rouge.COLUMNS if tally else ()), "release", *_MISTAKES * scorer.has_lists]
        own = OwnColumns(self.profile.headings, ours, is_table(self.journal.output))
        long_cells = write_output(self.journal.output, ours, own.names, watched(self._joined(own, tally, scorer)))
        self.state.summary = summary = summarise(self.journal, self.options)
        summary.rouge, summary.renamed, summary.long_cells = tally.means() if tally else None, own.renamed, long_cells
        summary.remarks, summary.release = list(self.profile.remarks.values()), self.state.release
        if self.options.attach_column:
            self.state.attached_sha256 = attachments.digest(result["attached"] for result in self.journal)
        self.journal.finish(self.state)

    def _joined(self, own: OwnColumns, tally: rouge.RougeTally | None, scorer: Scorer) -> Iterator[OutputRow]:
        for result, record in zip(self.journal, records_of(self.source, self.options), strict=False):
            added = {"release": self.state.release, **(scorer.mistakes(result) if scorer.has_lists else {})}
            yield (tally.add(result) if tally else result) | added | own.of(record)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if hash_file(self.source) != self.state.input_sha256:
            # Its rows may be of both versions, so not even the old file may take them up again.
            self.journal.begin(State(input_sha256="", options_sha256=self.state.options_sha256))
            raise SetupError(f"{self.source} changed while it ran. Run it again, which starts it afresh.")


def prepare(source: Path, output: Path, options: BatchOptions, overwrite: bool) -> BatchFile | State | None:
    """For a finished file, its state: None if something else wrote it. Nothing is discarded for a file that is bad."""
    kept = Journal(output)
    state = None if overwrite else kept.load()
    if state is None and output.exists() and not overwrite:
        return None
    now = State(
        input_sha256=hash_file(source), options_sha256=hash_text(options.model_dump_json(exclude_defaults=True))
    )
    begun = state and (output.exists() or (not state.summary and kept.recover()))
    if state and (state.input_sha256, state.options_sha256) != (now.input_sha256, now.options_sha256):
        if begun:
            changed = "other options" if state.input_sha256 == now.input_sha256 else f"another {source.name}"
            raise SetupError(f"{output} has rows from {changed}. {START_AGAIN}")
        state = None
    if state and state.summary and begun:
        if options.attach_column and state.attached_sha256 != attachments.digest(files_of(source, options)):
            raise SetupError(f"{output} has rows from other attached files. {START_AGAIN}")
        kept.finish(state)
        return state
    profile = profile_of(source, options)
    most_columns = [*profile.headings, *columns(options), *rouge.COLUMNS, "release", *_MISTAKES]
    check_capacity(output, profile.rows, len(most_columns))
    if state is None or state.summary:
        kept.begin(state := now)
    done = kept.recover()
    if options.attach_column:
        _check_same_attachments(source, options, kept)
    return BatchFile(source, options, kept, state, profile, done)


def _check_same_attachments(source: Path, options: BatchOptions, kept: Journal) -> None:
    for result, files in zip(kept, files_of(source, options), strict=False):
        if result["job_id"] and result["attached"] != files:
            place = f"{source}, line {result['line']}"
            raise SetupError(f"A file of {place}, has changed or gone since it ran. {START_AGAIN}")
