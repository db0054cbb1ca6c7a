"""Judges a finished output: JSON parses and fits its schema, a choice is one of the list, or the job fails."""

import json
import math
from dataclasses import dataclass
from typing import Any, Literal

from workup import limits
from workup.generation import Generation, OutputError
from workup.hashes import hash_text
from workup.schemas import Checker
from workup_worker.engine.decode.scanner import JsonScanner

FinishReason = Literal["stop", "length", "closed_early"]


@dataclass(frozen=True)
class Answer:
    text: str
    parsed: Any
    finish_reason: FinishReason


def judge(generation: Generation, text: str, scanner: JsonScanner | None, out_of_tokens: bool, tokens: int) -> Answer:
    """Raises OutputError, which holds the output's hash but nothing of its text."""

    def failure(code: str, message: str) -> OutputError:
        return OutputError(code, message, hash_text(text), tokens)

    ran_out = (
        f"The output reached its limit of {tokens} tokens before it was complete. Raise max_new_tokens."
        if tokens == generation.max_new_tokens
        else f"The output used up the {tokens} tokens that were left for it before it was complete. Shorten the prompt."
    )
    if generation.format == "choice":
        if out_of_tokens:
            raise failure("incomplete_json", ran_out)
        chosen = next((choice for choice in generation.choices or () if choice.strip() == text.strip()), None)
        if chosen is None:
            raise failure("schema_violation", "The output is not one of the choices.")
    if scanner is None:
        return Answer(text, None, "length" if out_of_tokens else "stop")

    if scanner.too_deep:
        raise failure("invalid_json", f"The output is nested deeper than {limits.BODY_DEPTH} levels.")
    checker = Checker(generation.json_schema or '{"type": "object"}', len(text))
    if out_of_tokens:
        if generation.on_limit == "close" and (closed := _close(scanner, checker)):
            return closed
        raise failure("incomplete_json", ran_out)
    parsed = _parse(text)
    if parsed is _INVALID and scanner.done:
        raise failure("invalid_json", "The output is not valid JSON, or has text before its JSON.")
    if parsed is _INVALID or not (scanner.done or generation.json_schema):
        raise failure("incomplete_json", "The output ended before its JSON was complete.")
    if path := checker.violation(parsed):
        raise failure("schema_violation", f"The output breaks the schema at {path}.")
    return Answer(text, parsed, "stop")


def _close(scanner: JsonScanner, checker: Checker) -> Answer | None:
    """Only brackets are added, and only after a whole value: an empty list would claim that there is nothing."""
    for end, closers in reversed(scanner.cuts):
        text = (scanner.data[:end] + closers).decode(errors="replace").strip()
        if (parsed := _parse(text)) is _INVALID:
            return None
        if checker.violation(parsed) is None:
            return Answer(text, parsed, "closed_early")
    return None


_INVALID = object()


def _parse(text: str) -> Any:
    """Stricter than Python, which takes NaN, 1e999 and half a surrogate pair: no client could read those back."""
    try:
        parsed = json.loads(text, parse_float=_finite, parse_constant=_finite)
        json.dumps(parsed, ensure_ascii=False).encode()
    except ValueError:
        return _INVALID
    return parsed


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError
    return number
