"""A batch's files: which there are, what each still needs, and how one is run to its end."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from workup.cli.batch import journal
from workup.cli.batch.backlog import in_order
from workup.cli.batch.journal import Journal, State
from workup.cli.batch.output import write_output
from workup.cli.batch.reader import SUFFIXES
from workup.cli.batch.recipe import Recipe
from workup.cli.batch.results import OutputRow, columns, run_row
from workup.cli.batch.rows import Row, answer_column, prompt_columns, read_rows, records_of
from workup.cli.batch.summary import summarise
from workup.client import Client
from workup.errors import SetupError
from workup.system import lock_on
from workup.types import hash_file, hash_text


@dataclass
class Task:
    """A file that has rows left to run, or an output left to write."""

    source: Path
    recipe: Recipe
    journal: Journal
    state: State
    total: int
    done: int

    def run(self, client: Client, backlog: int) -> Iterator[OutputRow]:
        """Each new result, once it is safe on disk."""

        def run(row: Row) -> OutputRow:
            return run_row(client, self.recipe, self.source.name, row, f"batch-{self.state.run}-{row.index}")

        return self.journal.append(in_order(run, read_rows(self.source, self.recipe, self.done), backlog))

    def finish(self) -> None:
        if hash_file(self.source) != self.state.input_sha256:
            # Its rows may be of both versions, so not even the old file may take them up again.
            self.journal.begin(State(input_sha256="", recipe_sha256=self.state.recipe_sha256))
            raise SetupError(f"{self.source} changed while it ran. Run it again, which starts it afresh.")
        write_output(self.journal.output, columns(self.recipe), self.journal)
        self.state.summary = summarise(self.journal, self.recipe)
        self.journal.finish(self.state)


def outputs_for(given: Path, out: Path, prefix: str, form: str | None, most: int | None) -> dict[Path, Path]:
    """Each input file, in the order of their names, with its output file."""
    kinds = ", ".join(SUFFIXES)
    if given.is_dir():
        # Excel's lock files start with ~$.
        named = (path for path in sorted(given.iterdir()) if not path.name.startswith((".", "~$", prefix or ".")))
        sources = [path for path in named if path.suffix.lower() in SUFFIXES and path.is_file()][:most]
        if not sources:
            raise SetupError(f"{given} holds no file that ends in {kinds}.")
    elif not given.is_file():
        raise SetupError(f"There is no file or folder {given}.")
    elif given.suffix.lower() not in SUFFIXES:
        raise SetupError(f"{given} must end in one of {kinds}. Save a workbook as CSV.")
    else:
        sources = [given]
    if "/" in prefix:
        raise SetupError("--prefix cannot hold a /. Name the folder with --out.")
    outputs = {path: out / f"{prefix}{path.with_suffix(f'.{form}').name if form else path.name}" for path in sources}
    if len({path.resolve() for path in [*outputs, *outputs.values()]}) < 2 * len(outputs):
        raise SetupError("An output would have the name of an input or of another output. Change --out or --format.")
    return outputs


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
            raise SetupError(f"{output} has rows from {changed}. Give --overwrite to start again, or another --out.")
        state = None
    if state and state.summary and begun:
        kept.finish(state)
        return state
    total = _count(source, recipe)
    if state is None or state.summary:
        kept.begin(state := now)
    return Task(source, recipe, kept, state, total, kept.recover())


def _count(source: Path, recipe: Recipe) -> int:
    """Raises for a file of which no row could run, or in which a named column never appears."""
    prompts, answer = prompt_columns(recipe), answer_column(recipe)
    total, has_prompt, has_answer, problem = 0, False, False, None
    for record in records_of(source, recipe):
        total += 1
        has_prompt = has_prompt or any(map(record.fields.get, prompts))
        has_answer = has_answer or answer in record.fields
        problem = problem or (record.problem and f"{source}, line {record.line}: {record.problem}. No row can run.")
    if not total:
        raise SetupError(f"{source} holds no rows.")
    if not has_prompt:
        advice = "Name the column with --prompt-column" + ("." if recipe.workup else ", or give --workup for cases.")
        raise SetupError(problem or f"{source}: no row has {' or '.join(prompts)}. {advice}")
    if not has_answer and (recipe.answer_column or recipe.answer_field):
        raise SetupError(f"{source} has no column {answer}. Name the answers' column with --answer-column.")
    return total
