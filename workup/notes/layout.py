"""Formats any output as Markdown fields and lists, with labels from its schema. Every value is shown."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from workup.notes.markdown import escape, one_line
from workup.schemas.traversal import json_pointer
from workup.types import Result

# JSON Schema cannot say that a list is ranked, so we infer it from the list's name, title or description.
_RANKED = re.compile(
    r"\b(differentials?|ddx|rank(ed|ing)?|steps|in order|(likel\w+|probable|best|urgent|important) first)\b", re.I
)
# Deeper values are shown as JSON, since a Markdown reader drops lists that nest too far.
_MAX_DEPTH = 8


class VerbatimNumber(float):
    """A number that prints as it was written, so that a dose of 1.10 keeps its digits."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def value_of(result: Result) -> Any:
    return result.text if result.json is None else json.loads(result.text, parse_float=VerbatimNumber)


def humanize(name: str) -> str:
    return f"{name[:1].upper()}{name[1:]}".replace("_", " ")


def format_scalar(value: Any) -> str:
    """Formats a value as plain text. An object or a list is given as JSON."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return "Not given"
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str) if value else "None"
    return str(value)


@dataclass(frozen=True)
class _Location:
    """Where a value is in its output, and in that output's schema."""

    result: Result | None
    root: dict[str, Any]
    schema: dict[str, Any]
    name: str = ""
    pointer: str = ""
    depth: int = 0

    def inner(self, step: str | int) -> "_Location":
        named = [each.get("properties", {}).get(step) for each in self._alternatives()]
        listed = [each.get("items") for each in self._alternatives()]
        schema = next((each for each in (named if isinstance(step, str) else listed) if isinstance(each, dict)), {})
        name = step if isinstance(step, str) else ""
        return replace(
            self, schema=schema, name=name, pointer=self.pointer + json_pointer(str(step)), depth=self.depth + 1
        )

    def _alternatives(self) -> Iterator[dict[str, Any]]:
        for each in (self.schema, *(part for key in ("anyOf", "oneOf", "allOf") for part in self.schema.get(key, ()))):
            if isinstance(each, dict):
                yield each
                home, _, name = str(each.get("$ref", "")).removeprefix("#/").partition("/")
                if home in ("$defs", "definitions") and isinstance(target := self.root.get(home, {}).get(name), dict):
                    yield target

    @property
    def label(self) -> str:
        return escape(one_line(self.schema.get("title") or humanize(self.name)) or "(no name)")

    @property
    def is_ranked(self) -> bool:
        return bool(
            _RANKED.search(f"{humanize(self.name)} {self.schema.get('title')} {self.schema.get('description')}")
        )

    @property
    def is_quote(self) -> bool:
        return any(quote.path == self.pointer for quote in (self.result and self.result.quotes) or ())

    @property
    def cut_marker(self) -> str:
        """Marks a cut value. Confidence is left out, because in a chart it would read as the chance of a diagnosis."""
        return " **(cut here)**" if self.pointer in ((self.result and self.result.cut) or ()) else ""


def format_value(value: Any, schema: dict[str, Any] | None = None, result: Result | None = None) -> str:
    """Formats a value as Markdown. Given its `result`, it also marks quotes and cut values."""
    location = _Location(result, schema or {}, schema or {})
    if isinstance(value, dict) and value:
        # A paragraph for each field, and its members as a list below it.
        fields = (_field(item, location.inner(str(name)), gap=[""]) for name, item in value.items())
        return "\n\n".join("\n".join(lines) for lines in fields)
    return "\n".join(_members(value, location) or [_text(value, location)])


def _text(value: Any, location: _Location) -> str:
    text = escape(format_scalar(value))
    return (f"“{text}”" if location.is_quote else text) + location.cut_marker


def _field(value: Any, location: _Location, gap: list[str]) -> list[str]:
    if members := _members(value, location):
        return [f"**{location.label}:**", *gap, *members]
    return [f"**{location.label}:** {_text(value, location)}"]


def _members(value: Any, location: _Location) -> list[str]:
    """Returns the lines of a Markdown list, or no lines for a value that is shown as plain text."""
    if not isinstance(value, dict | list) or location.depth > _MAX_DEPTH:
        return []
    if isinstance(value, dict):
        items = [_field(item, location.inner(str(name)), gap=[]) for name, item in value.items()]
    else:
        items = [_item(item, location.inner(index)) for index, item in enumerate(value)]
    lines = []
    for number, (first, *rest) in enumerate(items, 1):
        mark = f"{number}. " if isinstance(value, list) and location.is_ranked else "- "
        lines += [mark + first, *(" " * len(mark) + line for line in rest)]
    if lines and location.cut_marker:
        lines += ["", location.cut_marker.strip()]
    return lines


def _item(value: Any, location: _Location) -> list[str]:
    if not (isinstance(value, dict) and value) or location.depth > _MAX_DEPTH:
        return _members(value, location) or [_text(value, location)]
    (name, first), *rest = value.items()
    if isinstance(first, dict | list):
        return _members(value, location)
    if location.inner(name).is_quote and [each for each, _ in rest] == ["status"]:
        return [f"{_text(first, location.inner(name))}: {_text(value['status'], location.inner('status'))}"]
    return [*_field(first, location.inner(str(name)), gap=[]), *_members(dict(rest), location)]
