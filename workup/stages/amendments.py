"""Validates a reviewer's amendment against the constraints that applied to the model, and reports errors by field."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from jsonschema import ValidationError
from jsonschema.exceptions import best_match

from workup.errors import WorkupError
from workup.schemas import grammar
from workup.schemas.checker import SchemaChecker
from workup.schemas.marks import LIST_KEYWORD, Mark
from workup.schemas.traversal import JsonPath
from workup.stages.lists import CompiledList
from workup.types import Generation, NotJson, Result, amended_result, strict_json

if TYPE_CHECKING:
    from workup.schemas.grounding_constraints import GroundingConstraints

_MAX_PROBLEMS = 20
_KEYWORD_MESSAGES = {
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


class InvalidAmendment(Exception):
    def __init__(self, problems: list[tuple[JsonPath, str]]) -> None:
        super().__init__()
        self.problems = problems[:_MAX_PROBLEMS]


def validate_amendment(generation: Generation, lists: Mapping[str, CompiledList]) -> Result:
    """Validates a generation's amendment and returns it as a result. Raises `InvalidAmendment`."""
    assert generation.amendment
    text = generation.amendment.text
    if generation.format != "json":
        if generation.choices and text not in map(str.strip, generation.choices):
            raise InvalidAmendment([((), "must be one of the stage's choices")])
        if not text.strip():
            raise InvalidAmendment([((), "is empty")])
        return amended_result(generation)
    try:
        value = strict_json.loads(text)
    except NotJson as error:
        raise InvalidAmendment([(tuple(error.path), str(error))]) from None
    errors = SchemaChecker(generation.json_schema or '{"type": "object"}', len(text)).errors(value, _MAX_PROBLEMS)
    problems = dict(problem for error in errors for problem in _field_problems(error))
    constraints = _grounding_constraints(generation, lists)
    for each in constraints.ungrounded(value) if constraints else ():
        problems.setdefault(tuple(each.path), _mark_message(each.mark))
    if problems:
        raise InvalidAmendment(list(problems.items()))
    return amended_result(
        generation, constraints.quotes(value) if constraints and generation.sources is not None else None
    )


def _grounding_constraints(generation: Generation, lists: Mapping[str, CompiledList]) -> "GroundingConstraints | None":
    marks = grammar.of_schema(generation.json_schema).marks
    if not marks or (generation.sources is None and not generation.lists):
        return None
    for name, sha256 in (generation.lists or {}).items():
        if name not in lists or lists[name].sha256 != sha256:
            message = f"The API does not have the list {name} as that stage had it. Give it the workers' stage file."
            raise WorkupError("list_gone", message)
    # Imported here because it loads NumPy, which an API process needs for nothing else.
    from workup.schemas.grounding_constraints import GroundingConstraints

    return GroundingConstraints(
        marks, generation.quotable, {name: lists[name].phrases for name in generation.lists or {}}
    )


def _mark_message(mark: Mark) -> str:
    if mark.keyword == LIST_KEYWORD:
        return f"must be an entry of the list {mark.value}"
    if mark.value == "words":
        return "must be whole words of the case, letter for letter, with all of any number, its sign and its range"
    return "must be one whole sentence of the case, letter for letter, with any heading or lines that belong to it"


def _field_problems(error: Any) -> Iterator[tuple[JsonPath, str]]:
    """Where the schema has alternatives, as for a nullable value, this reports the closest alternative's problem."""
    nearest: ValidationError = best_match([error])
    path, keyword, rule = tuple(nearest.absolute_path), nearest.validator, nearest.validator_value
    if keyword == "required" and isinstance(rule, list):
        yield from (((*path, name), "is missing") for name in rule if name not in nearest.instance)  # type: ignore[operator]
    elif keyword in _KEYWORD_MESSAGES:
        yield path, _KEYWORD_MESSAGES[keyword].format(json.dumps(rule, ensure_ascii=False)[:200])
    else:
        yield path, f"breaks the schema's `{keyword}`"
