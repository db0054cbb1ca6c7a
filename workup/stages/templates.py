"""The Jinja environment for stage templates, and how an earlier stage's output behaves as a variable in them."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

# Methods of `str` whose names are far more likely to mean an optional field of the output.
_FIELD_NAMES = ("title", "count", "index", "format", "center")


class _TextOutput(str):
    """An earlier stage's output: `{{ hpi }}` is its text, and `{{ hpi.symptoms }}` is a field of its JSON."""

    def value(self) -> Any:
        return json.loads(self)


class _ObjectOutput(_TextOutput):
    def __iter__(self) -> Iterator[str]:
        return iter(self.value())


class _ListOutput(list[Any]):
    """An earlier stage's output that is a JSON list. It prints as the model wrote it."""

    def __init__(self, text: str) -> None:
        super().__init__(json.loads(text))
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return self._text == other or super().__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other


def as_variable(output: str) -> Any:
    try:
        value = json.loads(output)
    except (ValueError, RecursionError):
        return _TextOutput(output)
    return (
        _ListOutput(output)
        if isinstance(value, list)
        else _ObjectOutput(output)
        if isinstance(value, dict)
        else _TextOutput(output)
    )


class _Environment(ImmutableSandboxedEnvironment):
    """A field takes precedence over a method of the same name, such as `title`, `count` or `items`."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        fields = obj.value() if isinstance(obj, _ObjectOutput) else obj
        if isinstance(fields, dict) and attribute in fields:
            return fields[attribute]
        if isinstance(obj, _TextOutput):
            # Text that is not JSON raises an error here. Otherwise a field of it would silently print as nothing.
            obj = str(obj) if hasattr(str, attribute) and attribute not in _FIELD_NAMES else obj.value()
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return super().getitem(
            obj.value() if isinstance(obj, _TextOutput) and isinstance(argument, str) else obj, argument
        )


def _convert_filter_arguments(names: tuple[str, ...], kind: type, convert: Callable[[Any], Any]) -> None:
    """Wraps the named filters so that an argument of type `kind` is passed through `convert` first."""

    def converting(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def apply(*arguments: Any, **options: Any) -> Any:
            return function(*(convert(each) if isinstance(each, kind) else each for each in arguments), **options)

        return apply

    JINJA.filters |= {name: converting(JINJA.filters[name]) for name in names}


JINJA = _Environment(trim_blocks=True, lstrip_blocks=True)
_convert_filter_arguments(("truncate", "indent", "wordwrap"), _ListOutput, str)
_convert_filter_arguments(("tojson", "items", "dictsort"), _ObjectOutput, _ObjectOutput.value)
