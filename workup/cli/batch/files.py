"""A batch's files: what each still needs, and how one is run to its end."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from workup.cli.batch import attachments, journal, rouge
from workup.cli.batch.backlog import in_order
from workup.cli.batch.columns import OwnColumns
from workup.cli.batch.journal import Journal, State
from workup.cli.batch.labels import to_label
from workup.cli.batch.output import check_room, is_table, write_output
from workup.cli.batch.recipe import Recipe
from workup.cli.batch.results import OutputRow, columns, run_row
from workup.cli.batch.rows import Row, files_of, read_rows, records_of
from workup.cli.batch.summary import summarise
from workup.cli.batch.survey import Survey, survey_of
from workup.client import Client
from workup.errors import SetupError
from workup.system import lock_on
from workup.types import INITIAL, hash_file, hash_text

START_AGAIN = "Give --overwrite to start again, or another --out."


@dataclass
class Task:
    """A file that has rows left to run, or an output left to write."""

    source: Path
    recipe: Recipe
    journal: Journal
    state: State
    survey: Survey
    done: int

    def pin(self, release: str | None) -> None:
        """Its rows run on this release from now on, after a resume too."""
        if release != self.state.release:
            self.state.release = release
            self.journal.save(self.state)

    def run(self, client: Client, backlog: int) -> Iterator[OutputRow]:
        """Each new result, once it is safe on disk."""

        def run(row: Row) -> OutputRow:
            release = self.state.release
            # A row whose file changed while it was on the server must not be given the old file's job.
            parts = [self.state.run, str(row.index), attachments.digest([row.files]) if row.files else "", release]
            key = "-".join(["batch", *filter(None, parts)])
            result = run_row(client, self.recipe, self.source.name, row, key, release)
            if release is None and "release" in result:
                # The server has got its first releases since this file began.
                self.pin(INITIAL)
                return result if result["release"] == self.state.release else run(row)
            return result

        rows = read_rows(self.source, self.recipe, self.done)
        return self.journal.append(in_order(run, rows, backlog, attrgetter("media_bytes")))

    def finish(self, watched: Callable[[Iterator[OutputRow]], Iterable[OutputRow]]) -> None:
        """Joins the journal's rows with the input's own columns. They pass through `watched`, as ROUGE takes time."""
        self._check_unchanged()
        tally = rouge.RougeTally(self.recipe) if rouge.has_texts(self.journal, self.recipe) else None
        ours = [*columns(self.recipe), *(rouge.COLUMNS if tally else ()), *self._release_column()]
        own = OwnColumns(self.survey.headings, ours, is_table(self.journal.output))
        long_cells = write_output(self.journal.output, ours, own.names, watched(self._joined(own, tally)))
        self.state.summary = summary = summarise(self.journal, self.recipe)
        summary.rouge, summary.renamed, summary.long_cells = tally.means() if tally else None, own.renamed, long_cells
        summary.remarks, summary.release = list(self.survey.remarks.values()), self.state.release
        if self.recipe.attach_column:
            self.state.attached_sha256 = attachments.digest(result["attached"] for result in self.journal)
        self.journal.finish(self.state)

    def _release_column(self) -> OutputRow:
        """It comes after ROUGE's columns, so that none of those moves."""
        return {"release": self.state.release} if self.state.release else {}

    def _joined(self, own: OwnColumns, tally: rouge.RougeTally | None) -> Iterator[OutputRow]:
        blank = dict.fromkeys(columns(self.recipe))
        for result, record in zip(self.journal, records_of(self.source, self.recipe), strict=False):
            result.pop("release", None)
            yield blank | (tally.add(result) if tally else result) | self._release_column() | own.of(record)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if hash_file(self.source) != self.state.input_sha256:
            # Its rows may be of both versions, so not even the old file may take them up again.
            self.journal.begin(State(input_sha256="", recipe_sha256=self.state.recipe_sha256))
            raise SetupError(f"{self.source} changed while it ran. Run it again, which starts it afresh.")


def holding(out: Path) -> AbstractContextManager[object]:
    try:
        return lock_on(out / journal.FOLDER / "folder", wait=False).acquire()
    except TimeoutError:
        raise SetupError(f"Another batch is writing to {out}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise SetupError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None


def prepare(source: Path, output: Path, recipe: Recipe, overwrite: bool) -> Task | State | None:
    """For a finished file, its state: None if something else wrote it. Nothing is discarded for a file that is bad."""
    kept = Journal(output)
    state = None if overwrite else kept.load()
    if state is None and output.exists() and not overwrite:
        return None
    now = State(input_sha256=hash_file(source), recipe_sha256=hash_text(recipe.model_dump_json(exclude_defaults=True)))
    begun = state and (output.exists() or (not state.summary and kept.recover()))
    if state and (state.input_sha256, state.recipe_sha256) != (now.input_sha256, now.recipe_sha256):
        if begun:
            changed = "other options" if state.input_sha256 == now.input_sha256 else f"another {source.name}"
            raise SetupError(f"{output} has rows from {changed}. {START_AGAIN}")
        state = None
    if state and state.summary and begun:
        if recipe.attach_column and state.attached_sha256 != attachments.digest(files_of(source, recipe)):
            raise SetupError(f"{output} has rows from other attached files. {START_AGAIN}")
        kept.finish(state)
        return state
    survey = survey_of(source, recipe)
    check_room(output, survey.rows, len([*survey.headings, *columns(recipe), *rouge.COLUMNS, "release"]))
    if state is None or state.summary:
        kept.begin(state := now)
    done = kept.recover()
    _check_same_reading(source, recipe, kept)
    return Task(source, recipe, kept, state, survey, done)


def _check_same_reading(source: Path, recipe: Recipe, kept: Journal) -> None:
    """Another version may have sent a row with its answer, or taken its output for another label."""
    for result, row in zip(kept, read_rows(source, recipe, to_send=False), strict=False):
        if result["job_id"] and result.get("attached") != row.files:
            raise SetupError(f"A file of {source}, line {row.line}, has changed or gone since it ran. {START_AGAIN}")
        text = result.get("output_text")
        relabelled = recipe.labels and text is not None and to_label(text, recipe.labels) != result["model_output"]
        if result["line"] != row.line or (result["job_id"] and result["prompt"] != row.prompt) or relabelled:
            cause = f"another version of Workup, which read line {result['line']} differently"
            raise SetupError(f"{kept.output} was begun by {cause}. Give --overwrite to start again.")
