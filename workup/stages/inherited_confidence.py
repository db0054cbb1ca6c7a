"""Caps the confidence of a value that a stage copies from an earlier stage at the confidence it had there.

A model copies whatever it is shown with near certainty, so its own figure would hide the earlier stage's uncertainty.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from workup.schemas.traversal import JsonPath, json_pointer
from workup.types import InheritedConfidence, Message, Result, hash_text


class _Leaf(NamedTuple):
    pointer: str
    value: Any
    # `key` and `record` are as in `InheritedConfidence`.
    key: str
    record: str


def inherited_confidences(earlier: list[Result], messages: list[Message]) -> list[InheritedConfidence]:
    """The confidence of each value of the earlier outputs that appears in the prompt."""
    prompt, found = f" {_normalized(' '.join(message.text for message in messages))} ", []
    for result in earlier:
        confidences, output = result.confidence or {}, result.parsed
        if result.probabilities:
            confidences, output = {"": round(max(result.probabilities.values()), 4)}, result.text
        for each in _leaves(output):
            spellings = str(each.value), json.dumps(each.value), json.dumps(each.value, ensure_ascii=False)
            if each.pointer in confidences and any(f" {_normalized(text)} " in prompt for text in spellings):
                found.append(
                    InheritedConfidence(key=each.key, record=each.record, confidence=confidences[each.pointer])
                )
    return found


def cap_confidence(confidence: dict[str, float], output: Any, inherited: list[InheritedConfidence]) -> dict[str, float]:
    """Lowers each value's confidence to that of the earlier value which it copies.

    A label such as "absent" may occur in many records. If one of those records was copied whole, only that one counts.
    """
    by_key, found = defaultdict(list), dict(confidence)
    for earlier_value in inherited:
        by_key[earlier_value.key].append(earlier_value)
    for each in _leaves(output):
        if each.pointer in found and (matches := by_key.get(each.key)):
            same = [
                earlier_value for earlier_value in matches if each.record and earlier_value.record == each.record
            ] or matches
            found[each.pointer] = min(found[each.pointer], *(earlier_value.confidence for earlier_value in same))
    return found


def _leaves(value: Any, path: JsonPath = (), record: str = "") -> Iterator[_Leaf]:
    if isinstance(value, dict):
        is_item = bool(path) and isinstance(path[-1], int)
        texts = sorted(_normalized(each) for each in value.values() if isinstance(each, str)) if is_item else []
        record = hash_text("|".join(texts))[:16] if texts else ""
        for name, member in value.items():
            yield from _leaves(member, (*path, name), record)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _leaves(item, (*path, index))
    else:
        field = next((step for step in reversed(path) if isinstance(step, str)), "")
        key = _normalized(value) if isinstance(value, str) else f"{field}={json.dumps(value)}"
        yield _Leaf(json_pointer(*path), value, key, record)


def _normalized(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
