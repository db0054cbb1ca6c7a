"""The Jinja dialect of a stage's template, and what an earlier stage is in it."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

# Methods of text that are far likelier to be meant as an optional field.
_FIELD_NAMES = ("title", "count", "index", "format", "center")


class _Text(str):
    """An earlier stage: `{{ hpi }}` is its text, and `{{ hpi.symptoms }}` a field of its JSON."""

    def value(self) -> Any:
        return json.loads(self)


class _Object(_Text):
    def __iter__(self) -> Iterator[str]:
        return iter(self.value())


class _List(list[Any]):
    """An earlier stage that wrote a JSON list. It prints as it was written."""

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
        return _Text(output)
    return _List(output) if isinstance(value, list) else _Object(output) if isinstance(value, dict) else _Text(output)


class _Environment(ImmutableSandboxedEnvironment):
    """A field wins over a method of the same name, such as `title`, `count` or `items`."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        fields = obj.value() if isinstance(obj, _Object) else obj
        if isinstance(fields, dict) and attribute in fields:
            return fields[attribute]
        if isinstance(obj, _Text):
            # Text that is no JSON raises here, since a field of it would otherwise print as nothing.
            obj = str(obj) if hasattr(str, attribute) and attribute not in _FIELD_NAMES else obj.value()
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return super().getitem(obj.value() if isinstance(obj, _Text) and isinstance(argument, str) else obj, argument)


def _convert_for(names: tuple[str, ...], kind: type, convert: Callable[[Any], Any]) -> None:
    """These filters take a stage of this kind in its other form."""

    def converting(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def apply(*arguments: Any, **options: Any) -> Any:
            return function(*(convert(each) if isinstance(each, kind) else each for each in arguments), **options)

        return apply

    JINJA.filters |= {name: converting(JINJA.filters[name]) for name in names}


JINJA = _Environment(trim_blocks=True, lstrip_blocks=True)
_convert_for(("truncate", "indent", "wordwrap"), _List, str)
_convert_for(("tojson", "items", "dictsort"), _Object, _Object.value)
