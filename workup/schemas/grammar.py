"""Turns a job's schema or choices into an llguidance grammar, or says why it cannot. Needs no tokenizer.

The grammar enforces what it can. `workup.schemas.checker` checks every keyword afterwards, so a success always fits.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits

from workup.errors import JobError
from workup.schemas import checker
from workup.types import Generation, NotJson, limits, strict_json

# They count work, not time, so a job meets them or not on any machine. Verbose errors would quote the output.
PARSER_LIMITS = LLParserLimits(max_grammar_size=200_000, max_lexer_states=50_000, verbose_errors=False)
# Room for any usual style of printing, but not for a model that loves newlines.
WHITESPACE = r"[ \t]{1,16}|[ \t]{0,8}(\r?\n[ \t]{0,40}){1,3}"

# Of subschemas, of properties and of required names: compiling takes time that grows with their square.
PARTS = 1_000
# llguidance follows references by recursion, at up to 8 kB of stack a level, and an overflow would end the process.
REFERENCE_LEVELS = 600

_ANY_OBJECT = '{"type": "object"}'
_OPTIONS = {
    "whitespace_pattern": WHITESPACE,
    "json_allow_general_unicode_escapes": True,
    "lenient": True,
    "coerce_one_of": True,
}
_DATA_KEYWORDS = ("const", "enum", "default", "examples")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")


def check(schema: dict[str, Any]) -> None:
    """Raises JobError `invalid_schema` if it cannot be used."""
    build(Generation(format="json", json_schema=json.dumps(schema)))


def build(generation: Generation) -> str | None:
    """The grammar in llguidance's Lark form, or None for free text. Raises as `check` does."""
    if generation.format == "text":
        return None
    if generation.format == "choice":
        grammar, problem = _for_choices(tuple(choice.strip() for choice in generation.choices or ()))
    elif len((schema := generation.json_schema or _ANY_OBJECT).encode(errors="replace")) > limits.SCHEMA_BYTES:
        grammar, problem = "", f"The schema is larger than {limits.SCHEMA_BYTES} bytes."
    else:
        grammar, problem = _for_schema(schema)
    if problem:
        raise JobError("invalid_schema", problem)
    return grammar


@lru_cache(16)
def _for_choices(choices: tuple[str, ...]) -> tuple[str, str | None]:
    if not choices or not all(choices):
        return "", "choices needs at least one choice, and none may be blank."
    grammar = 'start: CHOICE\nCHOICE: " "? (' + " | ".join(map(json.dumps, dict.fromkeys(choices))) + ")"
    problem = _compile_problem(grammar)
    return grammar, problem and f"The choices cannot be used: {problem}."


@lru_cache(256)
def _for_schema(text: str) -> tuple[str, str | None]:
    try:
        schema = strict_json.loads(text, limits.SCHEMA_DEPTH)
    except NotJson as error:
        return "", f"The schema cannot be used: {error}."
    if not isinstance(schema, dict):
        return "", "The schema must be a JSON object."
    # A Mistral's answer starts with a space, and the token that closes an object may end with a newline.
    grammar = "start: GAP? value GAP?\nGAP: /[ \\t\\r\\n]{1,4}/\nvalue: %json "
    grammar += json.dumps({**schema, "x-guidance": _OPTIONS})
    problem = _size_problem(schema) or _form_problem(schema)
    problem = problem or next(_keyword_problems(schema), None) or _compile_problem(grammar)
    return grammar, problem and f"The schema cannot be used: {problem}."


def _size_problem(schema: dict[str, Any]) -> str | None:
    nodes = list(_subschemas(schema))
    counts = [len(nodes)]
    for keyword in ("properties", "required"):
        counts.append(sum(len(names) for node in nodes if isinstance(names := node.get(keyword), dict | list)))
    if max(counts) > PARTS:
        return f"it has more than {PARTS} subschemas, properties or required names"
    # A chain of references meets each target once, so it goes no deeper than their deepest places, added up.
    if sum(dict(sorted(_references(schema, 1, 0))).values()) > REFERENCE_LEVELS:
        return f"its $ref targets, one inside another, could nest over {REFERENCE_LEVELS} levels deep. Use fewer"
    return None


def _references(value: Any, depth: int, scope: int) -> Iterator[tuple[tuple[int, str], int]]:
    """Each $ref with its depth, even in data, which a $ref may point into. Under an id, the same text is another."""
    if isinstance(value, dict):
        if any(isinstance(value.get(keyword), str) for keyword in ("$id", "id")):
            scope = id(value)
        if isinstance(target := value.get("$ref"), str):
            yield (scope, target), depth
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _references(child, depth + 1, scope)


def _form_problem(schema: dict[str, Any]) -> str | None:
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema must be a string"
    try:
        path = checker.malformed(schema)
    except ValueError:
        return "$schema must be a URI"
    return path and f"JSON Schema does not allow the value at {path[:200]}"


def _subschemas(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _subschemas(item)
    elif isinstance(value, dict):
        yield value
        for keyword, child in value.items():
            if keyword not in _DATA_KEYWORDS:
                named = keyword in _NAMED_SCHEMAS and isinstance(child, dict)
                yield from _subschemas(list(child.values()) if named else child)


def _keyword_problems(schema: dict[str, Any]) -> Iterator[str]:
    nodes = list(_subschemas(schema))
    if {"patternProperties", "unevaluatedProperties"} <= {keyword for node in nodes for keyword in node}:
        yield "unevaluatedProperties is not supported together with patternProperties"
    patterns = set()
    for node in nodes:
        for keyword in ("$ref", "$dynamicRef"):
            if re.match(r"\w+://", target := str(node.get(keyword))) and not _owns(nodes, target):
                yield f"a {keyword} points outside the schema, and nothing is fetched. Put its target under $defs"
        if isinstance(node.get("pattern"), str):
            patterns.add(node["pattern"])
        if isinstance(node.get("patternProperties"), dict):
            patterns.update(node["patternProperties"])
    try:
        if sum(map(checker.pattern_size, patterns)) > checker.PATTERN_SIZE:
            yield f"with their repeats written out, its patterns are over {checker.PATTERN_SIZE} characters long"
        for pattern in sorted(patterns):
            checker.compile_pattern(pattern)
    except ValueError as error:
        yield f"a pattern is no usable regular expression: {error}"


def _owns(nodes: list[dict[str, Any]], target: str) -> bool:
    address = target.partition("#")[0]
    return any(str(node.get("$id") or node.get("id")).rstrip("#") == address for node in nodes)


def _compile_problem(grammar: str) -> str | None:
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar, limits=PARSER_LIMITS)
    if not failed:
        return None
    # The message ends with a listing of the grammar, and may draw a pattern with marks under it.
    lines = re.split(r"\n\s*\d+ \|", messages[0])[0].splitlines()
    cause = " ".join(line for line in lines if not line.startswith(" "))
    cause = re.sub(r"^at \d+\(\d+\): (failed to compile JSON schema: )?", "", cause)
    return cause.replace("regex parse error: error:", "in a pattern,")[:300].rstrip(".")
