"""Compiles a job's schema or choices into an llguidance grammar, or explains why it cannot. It needs no tokenizer.

The grammar enforces as much of the schema as it can. `workup.schemas.checker` validates every keyword afterwards, so a
job that succeeds always fits its schema.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from llguidance import LLMatcher, LLParserLimits

from workup.errors import JobError
from workup.schemas import checker, marks, patterns, rewrites
from workup.schemas.marks import Marks
from workup.schemas.traversal import Schema, children, subschemas
from workup.types import Generation, NotJson, limits, strict_json

# These limits count work rather than time, so a job has the same outcome on any machine. Verbose errors would quote the
# output. An optional property takes four items in a parser row, so a row has space for `MAX_SCHEMA_PARTS` of them.
PARSER_LIMITS = LLParserLimits(
    max_items_in_row=5_000, max_grammar_size=200_000, max_lexer_states=50_000, verbose_errors=False
)
# Allows any usual JSON formatting, but stops a model from writing newlines endlessly.
WHITESPACE = r"[ \t]{1,16}|[ \t]{0,8}(\r?\n[ \t]{0,40}){1,3}"

# The limit on subschemas, on properties and on required names. Compile time is quadratic in each.
MAX_SCHEMA_PARTS = 1_000
# llguidance follows references by recursion, at up to 8 kB of stack a level, and an overflow would end the process.
MAX_REFERENCE_DEPTH = 600

_ANY_OBJECT = '{"type": "object"}'
# Mistral models start an answer with a space, and the token that closes an object may end with a newline.
_START = "start: GAP? value GAP?\n"
_OPTIONS = {
    "whitespace_pattern": WHITESPACE,
    "json_allow_general_unicode_escapes": True,
    "lenient": True,
    "coerce_one_of": True,
}


class Grammar(NamedTuple):
    """A grammar in llguidance's Lark syntax, with its variants."""

    rules: str
    # `rules` without its length limits, if it has any. A token that only this variant allows shows that a limit has cut
    # a value short.
    unlimited: str | None = None
    # The fallback for when `rules` exceeds `PARSER_LIMITS`. The validation afterwards still enforces the schema.
    fallback: str | None = None
    # The strings that must be quotes or list entries. `rules` does not constrain them.
    marks: Marks | None = None


def check(schema: Schema) -> None:
    """Raises `JobError` with the code `invalid_schema` if the schema cannot be used."""
    build(Generation(format="json", json_schema=json.dumps(schema)))


def marks_of(schema: Schema | None) -> set[marks.Mark]:
    """The schema's `x-quote` and `x-list` marks. Raises `JobError` if the schema cannot be used."""
    marked = of_schema(json.dumps(schema)).marks if schema and marks.has_marks(schema) else None
    return marked.all if marked else set()


def check_choices(choices: list[str]) -> None:
    build(Generation(format="choice", choices=choices))


def build(generation: Generation) -> Grammar | None:
    """The generation's grammar, or None for free text. Raises `JobError` if its schema or choices cannot be used."""
    if generation.format == "text":
        return None
    if generation.format == "choice":
        return _grammar_or_raise(_for_choices(tuple(choice.strip() for choice in generation.choices or ())))
    return of_schema(generation.json_schema)


def of_schema(schema: str | None) -> Grammar:
    """The grammar of a schema given as JSON text. None means any object. Raises `JobError` if it cannot be used."""
    if schema and len(schema.encode(errors="replace")) > limits.SCHEMA_BYTES:
        return _grammar_or_raise(f"The schema is larger than {limits.SCHEMA_BYTES} bytes.")
    return _grammar_or_raise(_for_schema(schema or _ANY_OBJECT))


def _grammar_or_raise(found: Grammar | str) -> Grammar:
    if isinstance(found, str):
        raise JobError("invalid_schema", found)
    return found


def for_arguments(whole: Grammar, keyed: bool) -> Grammar:
    """Adapts a schema's grammar to the arguments of a tool call.

    If `keyed`, the grammar runs from just after the word `arguments` to the call's closing brace.
    """
    call = r'"\"" GAP? ":" GAP? value GAP? "}"' if keyed else "GAP? value"
    # The token that ends a call may also contain the start of whatever follows it.
    start = f"start: {call} REST?\nREST: /[ \\t\\r\\n,;<\\/\\]]{{1,8}}/\n"
    rules, unlimited, simpler = (each and each.replace(_START, start, 1) for each in whole[:3])
    return Grammar(rules or "", unlimited, simpler)


def for_vllm(rules: str, one_line: bool) -> str:
    """Adapts a grammar to vLLM's older llguidance.

    That version has no option for Unicode escapes, and lets `WHITESPACE` repeat without limit. With `one_line`, the
    only whitespace allowed inside the value is a space after a comma or a colon.
    """
    options = {name: _OPTIONS[name] for name in ("lenient", "coerce_one_of")}
    if one_line:
        options |= {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
    else:
        options["whitespace_pattern"] = WHITESPACE
    return rules.replace(json.dumps(_OPTIONS), json.dumps(options))


def clear_caches() -> None:
    """Clears the cached schemas, patterns and choices. They come from requests, so an erasure must remove them."""
    _for_choices.cache_clear()
    _for_schema.cache_clear()
    checker.clear_caches()


@lru_cache(16)
def _for_choices(choices: tuple[str, ...]) -> Grammar | str:
    """The grammar, or an error message. The message is returned rather than raised so that it is cached too."""
    if not choices or not all(choices):
        return "choices needs at least one choice, and none may be blank."
    rules = 'start: CHOICE\nCHOICE: " "? (' + " | ".join(map(json.dumps, dict.fromkeys(choices))) + ")"
    problem = _compile_problem(rules)
    return f"The choices cannot be used: {problem}." if problem else Grammar(rules)


@lru_cache(256)
def _for_schema(text: str) -> Grammar | str:
    """The grammar, or an error message. The message is returned rather than raised so that it is cached too."""
    try:
        schema = strict_json.loads(text, limits.SCHEMA_DEPTH)
    except NotJson as error:
        return f"The schema cannot be used: {error}."
    if not isinstance(schema, dict):
        return "The schema must be a JSON object."
    if problem := _size_problem(schema) or _meta_schema_problem(schema) or next(_keyword_problems(schema), None):
        return f"The schema cannot be used: {problem}."
    try:
        marked = Marks(schema) if marks.has_marks(schema) else None
    except marks.UnenforceableMark as error:
        return f"The schema cannot be used: {error}."
    plain = rewrites.with_relaxed_patterns(schema, _pattern_compiles)
    for enforced in rewrites.with_explicit_rules(plain), plain:
        if not (problem := _compile_problem(_lark_rules(enforced))):
            unlimited = rewrites.without_length_limits(enforced)
            return Grammar(
                _lark_rules(enforced),
                None if unlimited == enforced else _lark_rules(unlimited),
                _lark_rules({}),
                marked,
            )
    return f"The schema cannot be used: {_location_prefix(_locate_problem(plain, problem))}{problem}."


def _lark_rules(schema: Schema) -> str:
    frame = _START + "GAP: /[ \\t\\r\\n]{1,4}/\nvalue: %json "
    return frame + json.dumps({**schema, "x-guidance": _OPTIONS})


def _pattern_compiles(pattern: str) -> bool:
    return _compile_problem(_lark_rules({"type": "string", "pattern": pattern})) is None


def _locate_problem(schema: Schema, problem: str | None, location: str = "#") -> str:
    """The innermost subschema that has this problem on its own. llguidance seldom reports where a problem is."""
    for child_location, child in children(schema, location):
        if _compile_problem(_lark_rules(child)) == problem:
            return _locate_problem(child, problem, child_location)
    return location


def _location_prefix(location: str) -> str:
    return "" if location == "#" else f"at {location[:200]}, "


def _size_problem(schema: Schema) -> str | None:
    nodes = subschemas(schema).values()
    counts = [len(nodes)]
    for keyword in ("properties", "required"):
        counts.append(sum(len(names) for node in nodes if isinstance(names := node.get(keyword), dict | list)))
    if max(counts) > MAX_SCHEMA_PARTS:
        return f"it has more than {MAX_SCHEMA_PARTS} subschemas, properties or required names"
    # Following references visits each target once, so the total depth is at most the sum of each one's deepest use.
    if sum(dict(sorted(_references(schema, 1, 0))).values()) > MAX_REFERENCE_DEPTH:
        return f"its $ref targets, one inside another, could nest over {MAX_REFERENCE_DEPTH} levels deep. Use fewer"
    return None


def _references(value: Any, depth: int, scope: int) -> Iterator[tuple[tuple[int, str], int]]:
    """Each $ref with its depth.

    Data keywords are searched too, since a $ref may point into them. An `$id` starts a new scope, in which the same
    $ref text names a different target.
    """
    if isinstance(value, dict):
        if any(isinstance(value.get(keyword), str) for keyword in ("$id", "id")):
            scope = id(value)
        if isinstance(target := value.get("$ref"), str):
            yield (scope, target), depth
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _references(child, depth + 1, scope)


def _meta_schema_problem(schema: Schema) -> str | None:
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema must be a string"
    try:
        path = checker.malformed_path(schema)
    except ValueError:
        return "$schema must be a URI"
    return path and f"JSON Schema does not allow the value at {path[:200]}"


def _keyword_problems(schema: Schema) -> Iterator[str]:
    nodes = subschemas(schema)
    if {"patternProperties", "unevaluatedProperties"} <= {keyword for node in nodes.values() for keyword in node}:
        yield "unevaluatedProperties is not supported together with patternProperties"
    pattern_locations = {}
    for location, node in nodes.items():
        for keyword in ("$ref", "$dynamicRef"):
            if re.match(r"\w+://", target := str(node.get(keyword))) and not _is_internal_reference(
                nodes.values(), target
            ):
                problem = f"a {keyword} points outside the schema, and nothing is fetched. Put its target under $defs"
                yield f"{_location_prefix(location)}{problem}"
        keys = rewrites.listed_keys(rewrites.key_rules(schema, node))
        if keys and not any(isinstance(key, str) for key in keys):
            yield f"{_location_prefix(location)}propertyNames lists no strings, and a key in JSON is always one"
        if isinstance(node.get("pattern"), str):
            pattern_locations[node["pattern"]] = location
        if isinstance(node.get("patternProperties"), dict):
            pattern_locations |= dict.fromkeys(node["patternProperties"], location)
    if sum(map(patterns.expanded_size, pattern_locations)) > patterns.MAX_EXPANDED_SIZE:
        yield f"with their repeats written out, its patterns are over {patterns.MAX_EXPANDED_SIZE} characters long"
    for pattern, location in pattern_locations.items():
        try:
            patterns.check(pattern)
        except ValueError as error:
            yield f"{_location_prefix(location)}a pattern is no usable regular expression: {error}"


def _is_internal_reference(nodes: Iterable[Schema], target: str) -> bool:
    address = target.partition("#")[0]
    return any(str(node.get("$id") or node.get("id")).rstrip("#") == address for node in nodes)


def _compile_problem(grammar: str) -> str | None:
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar, limits=PARSER_LIMITS)
    if not failed:
        return None
    # The message ends with a listing of the grammar, and may show a pattern with carets under it. Both are dropped.
    lines = re.split(r"\n\s*\d+ \|", messages[0])[0].splitlines()
    cause = " ".join(line for line in lines if not line.startswith(" "))
    cause = re.sub(r"^at \d+\(\d+\): (failed to compile JSON schema: )?", "", cause)
    return cause.replace("regex parse error: error:", "in a pattern,")[:300].rstrip(".")
