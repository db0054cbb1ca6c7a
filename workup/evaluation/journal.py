"""The journal that a batch keeps on disk for one output file, so that it can be killed at any point and resumed.

The state identifies the input and the options, and has a random run id. It is written before the first row is
submitted, and each row's idempotency key is made from it. Finished rows are appended in order. A row that a crash loses
or leaves half written is submitted again with the same key, which returns its existing job.
"""

import glob
import json
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from workup.datasets.records import OutputRow
from workup.errors import SetupError
from workup.evaluation.metrics.summary import Summary
from workup.system import file_lock, write_private

JOURNAL_FOLDER = ".workup-batch"
# Increase it when rows are read or stored differently, since finished rows would no longer match their input.
FORMAT = 1


def lock_output_folder(out: Path) -> AbstractContextManager[object]:
    try:
        return file_lock(out / JOURNAL_FOLDER / "folder", wait=False).acquire()
    except TimeoutError:
        raise SetupError(f"Another batch is writing to {out}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise SetupError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None


class JournalState(BaseModel):
    # Set when the journal begins.
    format: int = 0
    input_sha256: str
    options_sha256: str = Field(validation_alias=AliasChoices("options_sha256", "recipe_sha256"))
    run: str = Field(default_factory=lambda: uuid.uuid4().hex)
    # The release that the rows run on. The release `initial` may be renamed, so the hash is what identifies it.
    release: str | None = None
    release_sha256: str | None = None
    # For a comparison of past work-ups: their ids, so that a resumed run uses the same ones.
    past: list[str] = []
    # Set once the output file is in place.
    summary: Summary | None = None
    # Set at the same time: the hash of the files that the rows attached.
    attached_sha256: str | None = None


class Journal:
    def __init__(self, output: Path) -> None:
        self.output = output
        self._state = output.parent / JOURNAL_FOLDER / f"{output.name}.state"
        self._rows = output.parent / JOURNAL_FOLDER / f"{output.name}.rows"

    def load(self) -> JournalState | None:
        try:
            state = JournalState.model_validate_json(self._state.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise SetupError(f"{self._state} is damaged. Give --overwrite to start that file again.") from None
        if state.format == FORMAT:
            return state
        if self._rows.exists() and self._rows.stat().st_size:
            advice = "Finish it with that version, or give --overwrite to start again."
            raise SetupError(f"{self.output} was begun by another version of Workup. {advice}")
        return state if self.output.exists() else None

    def begin(self, state: JournalState) -> None:
        """Deletes the old rows before saving the new state, so that a crash cannot leave old rows with a new state."""
        self.output.unlink(missing_ok=True)
        self._rows.unlink(missing_ok=True)
        state.format = FORMAT
        self.save(state)

    def save(self, state: JournalState) -> None:
        write_private(self._state, state.model_dump_json())

    def recover(self) -> int:
        """Returns the number of complete rows, and truncates anything after them."""
        self._rows.touch(0o600)
        count = size = 0
        with self._rows.open("r+b") as file:
            with suppress(ValueError):
                while (line := file.readline()).endswith(b"\n") and isinstance(json.loads(line), dict):
                    count, size = count + 1, size + len(line)
            file.truncate(size)
        # A crash while the output was being written leaves a temporary file, which holds patient text.
        for temporary in self.output.parent.glob(f".{glob.escape(self.output.name)}.????????"):
            temporary.unlink()
        return count

    def append(self, results: Iterator[OutputRow]) -> Iterator[OutputRow]:
        """Writes each result, and then yields it."""
        with self._rows.open("a", encoding="ascii", buffering=1) as file:
            for result in results:
                file.write(json.dumps(result) + "\n")
                yield result

    def __iter__(self) -> Iterator[OutputRow]:
        with self._rows.open("rb") as file:
            yield from map(json.loads, file)

    def finish(self, state: JournalState) -> None:
        self.save(state)
        self._rows.unlink(missing_ok=True)
