"""Holds a person's output to all that held the model's, and says by field where it does not fit."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jsonschema import ValidationError
from jsonschema.exceptions import best_match

from workup.errors import WorkupError
from workup.schemas import grammar
from workup.schemas.checker import Checker
from workup.schemas.marks import LIST, Mark
from workup.schemas.parts import Path
from workup.stages.lists import CompiledList
from workup.types import Generation, NotJson, Result, amended_result, strict_json

if TYPE_CHECKING:
    from workup.schemas.grounds import Grounds

_MOST_PROBLEMS = 20
_DEMANDS = {
    "type": "must be of the type {}",
    "enum": "must be one of {}",
    "const": "must be {}",
    "minLength": "must have at least {} characters",
    "maxLength": "may have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "may have at most {} items",
    "uniqueItems": "may not have the same item twice",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "pattern": "must match the pattern {}",
    "format": "must have the format {}",
    None: "is not allowed by the schema",
}


class Unfit(Exception):
    def __init__(self, problems: list[tuple[Path, str]]) -> None:
        super().__init__()
        self.problems = problems[:_MOST_PROBLEMS]


def checked(generation: Generation, lists: Mapping[str, CompiledList]) -> Result:
    """The result of a generation's amendment. Raises `Unfit`."""
    assert generation.amendment
    text = generation.amendment.text
    if generation.format != "json":
        if generation.choices and text not in map(str.strip, generation.choices):
            raise Unfit([((), "must be one of the stage's choices")])
        if not text.strip():
            raise Unfit([((), "is empty")])
        return amended_result(generation)
    try:
        value = strict_json.loads(text)
    except NotJson as error:
        raise Unfit([(tuple(error.path), str(error))]) from None
    errors = Checker(generation.json_schema or '{"type": "object"}', len(text)).errors(value, _MOST_PROBLEMS)
    problems = dict(problem for error in errors for problem in _explained(error))
    grounds = _grounds(generation, lists)
    for each in grounds.ungrounded(value) if grounds else ():
        problems.setdefault(tuple(each.path), _demand(each.mark))
    if problems:
        raise Unfit(list(problems.items()))
    return amended_result(generation, grounds.quotes(value) if grounds and generation.sources is not None else None)


def _grounds(generation: Generation, lists: Mapping[str, CompiledList]) -> "Grounds | None":
    marks = grammar.of_schema(generation.json_schema).marked
    if not marks or (generation.sources is None and not generation.lists):
        return None
    for name, sha256 in (generation.lists or {}).items():
        if name not in lists or lists[name].sha256 != sha256:
            message = f"The API does not have the list {name} as that stage had it. Give it the workers' stage file."
            raise WorkupError("list_gone", message)
    # It brings NumPy, which an API process needs for nothing else.
    from workup.schemas.grounds import Grounds

    return Grounds(marks, generation.quotable, {name: lists[name].phrases for name in generation.lists or {}})


def _demand(mark: Mark) -> str:
    if mark.keyword == LIST:
        return f"must be an entry of the list {mark.value}"
    if mark.value == "words":
        return "must be whole words of the case, letter for letter, with all of any number, its sign and its range"
    return "must be one whole sentence of the case, letter for letter, with any heading or lines that belong to it"


def _explained(error: Any) -> Iterator[tuple[Path, str]]:
    """For alternatives, as with a value that may be null, it is the nearest one's problem."""
    nearest: ValidationError = best_match([error])
    path, keyword, rule = tuple(nearest.absolute_path), nearest.validator, nearest.validator_value
    if keyword == "required" and isinstance(rule, list):
        yield from (((*path, name), "is missing") for name in rule if name not in nearest.instance)  # type: ignore[operator]
    elif keyword in _DEMANDS:
        yield path, _DEMANDS[keyword].format(json.dumps(rule, ensure_ascii=False)[:200])
    else:
        yield path, f"breaks the schema's `{keyword}`"
