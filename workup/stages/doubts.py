"""A value that a stage copies from an earlier one is no more confident than it was there.

A model copies with near certainty whatever it is shown, so its own figure would hide the earlier stage's doubt.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from workup.schemas.parts import Path, pointer
from workup.types import Doubt, Message, Result, hash_text


class _Value(NamedTuple):
    pointer: str
    value: Any
    # As in a `Doubt`.
    key: str
    record: str


def doubts_in(earlier: list[Result], messages: list[Message]) -> list[Doubt]:
    """Of the earlier outputs' values, those that the prompt shows."""
    prompt, found = f" {_words(' '.join(message.text for message in messages))} ", []
    for result in earlier:
        chances, output = result.confidence or {}, result.parsed
        if result.probabilities:
            chances, output = {"": round(max(result.probabilities.values()), 4)}, result.text
        for each in _values(output):
            spellings = str(each.value), json.dumps(each.value), json.dumps(each.value, ensure_ascii=False)
            if each.pointer in chances and any(f" {_words(text)} " in prompt for text in spellings):
                found.append(Doubt(key=each.key, record=each.record, confidence=chances[each.pointer]))
    return found


def capped(confidence: dict[str, float], output: Any, doubts: list[Doubt]) -> dict[str, float]:
    """A label such as "absent" may stand in many records. If one of them was copied whole, only that one counts."""
    by_key, found = defaultdict(list), dict(confidence)
    for doubt in doubts:
        by_key[doubt.key].append(doubt)
    for each in _values(output):
        if each.pointer in found and (alike := by_key.get(each.key)):
            same = [doubt for doubt in alike if each.record and doubt.record == each.record] or alike
            found[each.pointer] = min(found[each.pointer], *(doubt.confidence for doubt in same))
    return found


def _values(value: Any, path: Path = (), record: str = "") -> Iterator[_Value]:
    if isinstance(value, dict):
        is_item = bool(path) and isinstance(path[-1], int)
        texts = sorted(_words(each) for each in value.values() if isinstance(each, str)) if is_item else []
        record = hash_text("|".join(texts))[:16] if texts else ""
        for name, member in value.items():
            yield from _values(member, (*path, name), record)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _values(item, (*path, index))
    else:
        field = next((step for step in reversed(path) if isinstance(step, str)), "")
        key = _words(value) if isinstance(value, str) else f"{field}={json.dumps(value)}"
        yield _Value(pointer(*path), value, key, record)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
