"""Renders a `[note]` template. The template's own text is Markdown, and every value that it prints is escaped."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from workup.notes import layout
from workup.notes.markdown import Markdown, escape

# Shown for a stage that has not run, or a field that its output lacks. A blank could be read as "none".
_ABSENT = "(not available)"


class _Absent(jinja2.ChainableUndefined):
    def __str__(self) -> str:
        return _ABSENT


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A field wins over a method of the same name, such as `items`."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


@jinja2.pass_context
def _format_printed_value(_: object, value: Any) -> str:
    """Formats a printed value. It takes the context only to stop Jinja from formatting constants at compile time."""
    if isinstance(value, Markdown):
        return value.as_blocks()
    if isinstance(value, Iterator | tuple):
        value = list(value)
    if isinstance(value, dict | list) and value:
        return Markdown(layout.format_value(value)).as_blocks()
    # A callable is a method that the template took for a field, such as `items` on an output without that field.
    if isinstance(value, jinja2.Undefined) or callable(value):
        return _ABSENT
    return escape(value if isinstance(value, str) else layout.format_scalar(value))


_JINJA = _Environment(undefined=_Absent, finalize=_format_printed_value, trim_blocks=True, lstrip_blocks=True)
_compiled = lru_cache(16)(_JINJA.from_string)


def render(template: str, variables: Mapping[str, Any]) -> str:
    return _compiled(template).render(variables)
