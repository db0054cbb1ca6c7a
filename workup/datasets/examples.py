"""Reads and writes a JSON Lines file of training examples."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from workup.errors import SetupError, explain_validation_error
from workup.system import atomic_text_write, read_text
from workup.types import TrainingExample


def write_examples(file: Path, examples: Iterable[TrainingExample]) -> int:
    """Returns the number written. If there are none, the file is left unchanged."""
    rest = iter(examples)
    if (first := next(rest, None)) is None:
        return 0
    count = with_images = 0
    with atomic_text_write(file) as lines:
        for example in chain([first], rest):
            lines.write(f"{example.model_dump_json()}\n")
            count, with_images = count + 1, with_images + bool(example.images)
    # TRL needs the column `images` in every row or in none.
    if 0 < with_images < count:
        with file.open(encoding="utf-8", newline="\n") as written, atomic_text_write(file) as lines:
            for example in map(TrainingExample.model_validate_json, written):
                lines.write(f"{example.model_copy(update={'images': example.images or []}).model_dump_json()}\n")
    return count


def read_examples(file: Path, encoding: str | None = None) -> dict[int, TrainingExample]:
    """Returns the examples by line number."""
    found = {}
    for number, line in enumerate(read_text(file, encoding=encoding).split("\n"), 1):
        if not line.strip():
            continue
        try:
            found[number] = TrainingExample.model_validate_json(line)
        except ValidationError as error:
            advice = "Each line needs `prompt` and `completion`, as `workup dataset` writes them."
            raise SetupError(f"{file}, line {number}: {explain_validation_error(error)} {advice}") from None
    if not found:
        raise SetupError(f"{file} has no examples.")
    return found


def stages_to_train(file: Path, examples: dict[int, TrainingExample], named: list[str]) -> list[str]:
    """The stages to train. If some examples name no stage, `named` must have exactly one, which they are for."""
    found, named = dict.fromkeys(each.stage for each in examples.values()), list(dict.fromkeys(named))
    if None in found:
        if len(named) != 1:
            raise SetupError(f"{file} has examples with no `stage`. Give --stage once, to say which they are for.")
        return named
    if missing := [name for name in named if name not in found]:
        raise SetupError(f"{file} has no example of the stage {missing[0]}. It has {', '.join(map(str, found))}.")
    return named or list(map(str, found))
