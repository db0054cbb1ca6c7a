"""Validates a finished output: JSON must parse and fit its schema, and a choice must be one of the list."""

import json
from contextlib import suppress
from typing import Any

from workup.schemas.checker import SchemaChecker
from workup.schemas.grounding_constraints import GroundingConstraints, UngroundedString
from workup.schemas.traversal import json_pointer
from workup.types import FinishReason, Generation, NotJson, OutputError, Quote, hash_text, limits, strict_json
from workup_worker.engine.decode.cuts import Cut
from workup_worker.engine.decode.scanner import JsonScanner

# The text, its JSON if it has any, and why it ended.
Answer = tuple[str, Any, FinishReason]


def validate_output(
    generation: Generation, text: str, scanner: JsonScanner | None, out_of_tokens: bool, tokens: int
) -> Answer:
    """Raises OutputError, which holds the output's hash but nothing of its text."""

    def failure(code: str, message: str, param: str | None = None) -> OutputError:
        return OutputError(code, message, hash_text(text), param)

    def ran_out(code: str = "incomplete_json") -> OutputError:
        if tokens == generation.max_new_tokens:
            message = f"The output reached its limit of {tokens} tokens before it was complete. Raise max_new_tokens."
            return failure(code, message, "max_new_tokens")
        message = f"The output used up the {tokens} tokens that were left for it before it was complete."
        return failure(code, f"{message} Shorten the prompt.", "prompt")

    if generation.format == "choice":
        if out_of_tokens:
            raise ran_out()
        chosen = next((choice for choice in generation.choices or () if choice.strip() == text.strip()), None)
        if chosen is None:
            raise failure("schema_violation", "The output is not one of the choices.")
    if scanner is None:
        if out_of_tokens and generation.must_finish:
            raise ran_out("incomplete_text")
        return text, None, "length" if out_of_tokens else "stop"

    if scanner.too_deep:
        raise failure("invalid_json", f"The output is nested deeper than {limits.BODY_DEPTH} levels.")
    checker = SchemaChecker(generation.json_schema or '{"type": "object"}', len(text))
    if out_of_tokens:
        if generation.on_limit == "close" and (closed := _close_early(scanner, checker)):
            return closed
        raise ran_out()
    unfinished = "The output ended before its JSON was complete."
    try:
        parsed = strict_json.loads(text)
    except NotJson:
        if scanner.done:
            raise failure("invalid_json", "The output is not valid JSON, or has text before its JSON.") from None
        raise failure("incomplete_json", unfinished) from None
    if not (scanner.done or generation.json_schema):
        raise failure("incomplete_json", unfinished)
    if path := checker.violation(parsed):
        raise failure("schema_violation", f"The output breaks the schema at {path}.")
    return text, parsed, "stop"


def validate_quotes(
    generation: Generation, grounds: GroundingConstraints, text: str, parsed: Any
) -> list[Quote] | None:
    """Checks the strings that have x-quote or x-list, whether or not a grammar constrained them."""
    try:
        quotes = grounds.quotes(parsed)
    except UngroundedString as error:
        message = (
            f"The output breaks {error.mark.keyword} at {_redact_pointers([json_pointer(*error.path)], generation)}."
        )
        raise OutputError("schema_violation", message, hash_text(text)) from None
    return None if generation.sources is None else quotes


def validate_cuts(generation: Generation, text: str, cuts: list[Cut]) -> list[str]:
    """Returns the JSON pointers to report. Raises OutputError if a cut value fails the job."""
    failing = [each.pointer for each in cuts if generation.on_cut == "fail" or (generation.on_cut and not each.is_list)]
    if failing:
        places = _redact_pointers(failing, generation)
        message = f"The schema ended {places} while the model would have gone on. Raise its limit."
        raise OutputError("value_cut", message, hash_text(text))
    return [each.pointer for each in cuts]


def _redact_pointers(pointers: list[str], generation: Generation) -> str:
    """A key that the model chose may be patient text, so only the names that the schema has are shown."""
    schema = generation.json_schema or ""

    def redact(step: str) -> str:
        return step if not step or (len(step) < 4 and step.isdigit()) or f"{json.dumps(step)}:" in schema else "*"

    return ", ".join(
        dict.fromkeys("/".join(map(redact, each.split("/"))) or "the whole value" for each in pointers[:8])
    )


def _close_early(scanner: JsonScanner, checker: SchemaChecker) -> Answer | None:
    """Closes unfinished JSON by adding only brackets, and only after a complete value.

    Closing right after `[` would give an empty list, which would wrongly claim that there is nothing to list.
    """
    with suppress(NotJson):
        for end, closers in reversed(scanner.close_points):
            text = (scanner.data[:end] + closers).decode(errors="replace").strip()
            if checker.violation(parsed := strict_json.loads(text)) is None:
                return text, parsed, "closed_early"
    return None
