"""Turns a job's schema or choices into an llguidance grammar, or says why it cannot. Needs no tokenizer.

The grammar enforces what it can. `workup.schemas.checker` checks every keyword afterwards, so a success always fits.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from llguidance import LLMatcher, LLParserLimits

from workup.errors import JobError
from workup.schemas import checker, patterns, rewrites
from workup.schemas.parts import Schema, children, subschemas
from workup.types import Generation, NotJson, limits, strict_json

# They count work, not time, so a job meets them or not on any machine. Verbose errors would quote the output.
# An optional property takes four items in a row, so there is room for `PARTS` of them.
PARSER_LIMITS = LLParserLimits(
    max_items_in_row=5_000, max_grammar_size=200_000, max_lexer_states=50_000, verbose_errors=False
)
# Room for any usual style of printing, but not for a model that loves newlines.
WHITESPACE = r"[ \t]{1,16}|[ \t]{0,8}(\r?\n[ \t]{0,40}){1,3}"

# Of subschemas, of properties and of required names: compiling takes time that grows with their square.
PARTS = 1_000
# llguidance follows references by recursion, at up to 8 kB of stack a level, and an overflow would end the process.
REFERENCE_LEVELS = 600

_ANY_OBJECT = '{"type": "object"}'
# A Mistral's answer starts with a space, and the token that closes an object may end with a newline.
_START = "start: GAP? value GAP?\n"
_OPTIONS = {
    "whitespace_pattern": WHITESPACE,
    "json_allow_general_unicode_escapes": True,
    "lenient": True,
    "coerce_one_of": True,
}


class Grammar(NamedTuple):
    """In llguidance's Lark form."""

    rules: str
    # The same with no length limits, if it has any. What it allows and `rules` does not is what a limit stops.
    unlimited: str | None = None
    # For when following `rules` takes more work than `PARSER_LIMITS` allow. The check afterwards does the rest.
    simpler: str | None = None


def check(schema: Schema) -> None:
    """Raises JobError `invalid_schema` if it cannot be used."""
    build(Generation(format="json", json_schema=json.dumps(schema)))


def check_choices(choices: list[str]) -> None:
    build(Generation(format="choice", choices=choices))


def build(generation: Generation) -> Grammar | None:
    """None for free text. Raises as `check` does."""
    if generation.format == "text":
        return None
    if generation.format == "choice":
        return _usable(_for_choices(tuple(choice.strip() for choice in generation.choices or ())))
    return of_schema(generation.json_schema)


def of_schema(schema: str | None) -> Grammar:
    """None is any object. Raises as `check` does."""
    if schema and len(schema.encode(errors="replace")) > limits.SCHEMA_BYTES:
        return _usable(f"The schema is larger than {limits.SCHEMA_BYTES} bytes.")
    return _usable(_for_schema(schema or _ANY_OBJECT))


def _usable(found: Grammar | str) -> Grammar:
    if isinstance(found, str):
        raise JobError("invalid_schema", found)
    return found


def for_arguments(whole: Grammar, keyed: bool) -> Grammar:
    """A schema's grammar for the rest of a tool call: from the end of the word `arguments` if `keyed`, to its brace."""
    call = r'"\"" GAP? ":" GAP? value GAP? "}"' if keyed else "GAP? value"
    # The token that ends a call may go on into what follows it.
    start = f"start: {call} REST?\nREST: /[ \\t\\r\\n,;<\\/\\]]{{1,8}}/\n"
    rules, unlimited, simpler = (each and each.replace(_START, start, 1) for each in whole)
    return Grammar(rules or "", unlimited, simpler)


def for_vllm(rules: str, one_line: bool) -> str:
    """For its older llguidance, which has no option for Unicode escapes, and lets `WHITESPACE` repeat without end.

    With `one_line` the only whitespace inside the value is a space after a comma or a colon.
    """
    options = {name: _OPTIONS[name] for name in ("lenient", "coerce_one_of")}
    if one_line:
        options |= {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
    else:
        options["whitespace_pattern"] = WHITESPACE
    return rules.replace(json.dumps(_OPTIONS), json.dumps(options))


def forget() -> None:
    """Drops every schema, pattern and list of choices that this process has cached: they are a request's text."""
    _for_choices.cache_clear()
    _for_schema.cache_clear()
    checker.forget()


@lru_cache(16)
def _for_choices(choices: tuple[str, ...]) -> Grammar | str:
    """The grammar, or why there is none."""
    if not choices or not all(choices):
        return "choices needs at least one choice, and none may be blank."
    rules = 'start: CHOICE\nCHOICE: " "? (' + " | ".join(map(json.dumps, dict.fromkeys(choices))) + ")"
    problem = _compile_problem(rules)
    return f"The choices cannot be used: {problem}." if problem else Grammar(rules)


@lru_cache(256)
def _for_schema(text: str) -> Grammar | str:
    """The grammar, or why there is none."""
    try:
        schema = strict_json.loads(text, limits.SCHEMA_DEPTH)
    except NotJson as error:
        return f"The schema cannot be used: {error}."
    if not isinstance(schema, dict):
        return "The schema must be a JSON object."
    if problem := _size_problem(schema) or _form_problem(schema) or next(_keyword_problems(schema), None):
        return f"The schema cannot be used: {problem}."
    plain = rewrites.with_plain_patterns(schema, _pattern_compiles)
    for enforced in rewrites.with_rules_spelt_out(plain), plain:
        if not (problem := _compile_problem(_rules(enforced))):
            unlimited = rewrites.without_length_limits(enforced)
            return Grammar(_rules(enforced), None if unlimited == enforced else _rules(unlimited), _rules({}))
    return f"The schema cannot be used: {_at(_culprit(plain, problem))}{problem}."


def _rules(schema: Schema) -> str:
    frame = _START + "GAP: /[ \\t\\r\\n]{1,4}/\nvalue: %json "
    return frame + json.dumps({**schema, "x-guidance": _OPTIONS})


def _pattern_compiles(pattern: str) -> bool:
    return _compile_problem(_rules({"type": "string", "pattern": pattern})) is None


def _culprit(schema: Schema, problem: str | None, place: str = "#") -> str:
    """The innermost part that has this problem by itself, since llguidance seldom says where it lies."""
    for its_place, child in children(schema, place):
        if _compile_problem(_rules(child)) == problem:
            return _culprit(child, problem, its_place)
    return place


def _at(place: str) -> str:
    return "" if place == "#" else f"at {place[:200]}, "


def _size_problem(schema: Schema) -> str | None:
    nodes = subschemas(schema).values()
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


def _form_problem(schema: Schema) -> str | None:
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema must be a string"
    try:
        path = checker.malformed(schema)
    except ValueError:
        return "$schema must be a URI"
    return path and f"JSON Schema does not allow the value at {path[:200]}"


def _keyword_problems(schema: Schema) -> Iterator[str]:
    nodes = subschemas(schema)
    if {"patternProperties", "unevaluatedProperties"} <= {keyword for node in nodes.values() for keyword in node}:
        yield "unevaluatedProperties is not supported together with patternProperties"
    places = {}
    for place, node in nodes.items():
        for keyword in ("$ref", "$dynamicRef"):
            if re.match(r"\w+://", target := str(node.get(keyword))) and not _owns(nodes.values(), target):
                remedy = "Put its target under $defs"
                yield f"{_at(place)}a {keyword} points outside the schema, and nothing is fetched. {remedy}"
        keys = rewrites.listed_keys(rewrites.key_rules(schema, node))
        if keys and not any(isinstance(key, str) for key in keys):
            yield f"{_at(place)}propertyNames lists no strings, and a key in JSON is always one"
        if isinstance(node.get("pattern"), str):
            places[node["pattern"]] = place
        if isinstance(node.get("patternProperties"), dict):
            places |= dict.fromkeys(node["patternProperties"], place)
    if sum(map(patterns.size, places)) > patterns.SIZE:
        yield f"with their repeats written out, its patterns are over {patterns.SIZE} characters long"
    for pattern, place in places.items():
        try:
            patterns.check(pattern)
        except ValueError as error:
            yield f"{_at(place)}a pattern is no usable regular expression: {error}"


def _owns(nodes: Iterable[Schema], target: str) -> bool:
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
