"""What a batch keeps on disk for one output file, so that it can be killed at any point.

The state names the input, the options and a random run. It is on disk before the first row is submitted, and each
row's idempotency key is made from it. Finished rows are appended in order. A row that a crash tears or loses is
submitted again under its key, which gives the job that it already had.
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
from workup.system import lock_on, write_private

FOLDER = ".workup-batch"
# Raise it when a file's rows are read or stored differently: finished rows would no longer line up with their input.
FORMAT = 1


def lock_output_folder(out: Path) -> AbstractContextManager[object]:
    try:
        return lock_on(out / FOLDER / "folder", wait=False).acquire()
    except TimeoutError:
        raise SetupError(f"Another batch is writing to {out}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise SetupError(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None


class State(BaseModel):
    # Set when the journal begins.
    format: int = 0
    input_sha256: str
    options_sha256: str = Field(validation_alias=AliasChoices("options_sha256", "recipe_sha256"))
    run: str = Field(default_factory=lambda: uuid.uuid4().hex)
    # The release that its rows run on, from the first one on. `initial` may be renamed, so the hash decides.
    release: str | None = None
    release_sha256: str | None = None
    # For a comparison of past work-ups: their ids, so that newer ones do not take their places.
    past: list[str] = []
    # Set once the output file is in place.
    summary: Summary | None = None
    # Then too: of the files that its rows named.
    attached_sha256: str | None = None


class Journal:
    def __init__(self, output: Path) -> None:
        self.output = output
        self._state = output.parent / FOLDER / f"{output.name}.state"
        self._rows = output.parent / FOLDER / f"{output.name}.rows"

    def load(self) -> State | None:
        try:
            state = State.model_validate_json(self._state.read_bytes())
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

    def begin(self, state: State) -> None:
        """The old rows go before the new state comes, so that no kill can leave the two together."""
        self.output.unlink(missing_ok=True)
        self._rows.unlink(missing_ok=True)
        state.format = FORMAT
        self.save(state)

    def save(self, state: State) -> None:
        write_private(self._state, state.model_dump_json())

    def recover(self) -> int:
        """How many rows are whole. Whatever follows them is cut off."""
        self._rows.touch(0o600)
        count = size = 0
        with self._rows.open("r+b") as file:
            with suppress(ValueError):
                while (line := file.readline()).endswith(b"\n") and isinstance(json.loads(line), dict):
                    count, size = count + 1, size + len(line)
            file.truncate(size)
        # A kill while the output was being written leaves a draft, which holds text.
        for draft in self.output.parent.glob(f".{glob.escape(self.output.name)}.????????"):
            draft.unlink()
        return count

    def append(self, results: Iterator[OutputRow]) -> Iterator[OutputRow]:
        """Passes each result on once it is written."""
        with self._rows.open("a", encoding="ascii", buffering=1) as file:
            for result in results:
                file.write(json.dumps(result) + "\n")
                yield result

    def __iter__(self) -> Iterator[OutputRow]:
        with self._rows.open("rb") as file:
            yield from map(json.loads, file)

    def finish(self, state: State) -> None:
        self.save(state)
        self._rows.unlink(missing_ok=True)
