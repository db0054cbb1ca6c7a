"""Evaluates the expressions of a stage file: `when`, `for_each`, `until` and `review.when`.

They are sandboxed Jinja expressions over earlier outputs. Unlike in a template, an undefined value is an error, not
false.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, wraps
from typing import Any

import jinja2
import jinja2.meta
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from workup.errors import JobError
from workup.types import limits


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A missing field must not resolve to a dict method of the same name, such as `items`."""
        if isinstance(obj, dict) and (attribute in obj or attribute != "get"):
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self.getattr(obj, argument) if isinstance(argument, str) else super().getitem(obj, argument)


def _require_defined(value: Any) -> Any:
    if any(isinstance(each, jinja2.Undefined) for each in (value if isinstance(value, list | tuple) else [value])):
        raise jinja2.UndefinedError
    return value


def _strict(function: Any) -> Callable[..., Any]:
    """Makes a Jinja test or filter raise on an undefined value, and return a list where it would return an iterator.

    Otherwise a test treats an undefined value as false, and an empty iterator counts as true.
    """

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        value = function(*map(_require_defined, arguments), **options)
        return _require_defined(list(value)) if isinstance(value, Iterator) else value

    return call


_JINJA = _Environment(undefined=jinja2.StrictUndefined)
_ACCEPT_UNDEFINED = ("default", "d", "defined", "undefined")
_JINJA.filters.update({name: _strict(each) for name, each in _JINJA.filters.items() if name not in _ACCEPT_UNDEFINED})
_JINJA.tests.update({name: _strict(each) for name, each in _JINJA.tests.items() if name not in _ACCEPT_UNDEFINED})
_FAILURES = (jinja2.TemplateError, AttributeError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError)


def names_in(source: str) -> tuple[set[str], set[tuple[str, str]]]:
    """The expression's variables, and the (variable, field) pairs that it reads. Raises `TemplateSyntaxError`."""
    _compiled(source)
    tree = _JINJA.parse(f"{{{{ {source} }}}}")
    reads = [each for each in tree.find_all(nodes.Getattr) if each.attr != "get"]
    fields = {(each.node.name, each.attr) for each in reads if isinstance(each.node, nodes.Name)}
    return jinja2.meta.find_undeclared_variables(tree), fields


def is_true(source: str, variables: Mapping[str, Any], key: str) -> bool:
    """`key` is the expression's key in the stage file, for the error message."""
    return bool(_evaluate(source, variables, key, bool))


def items_of(source: str, variables: Mapping[str, Any], key: str) -> list[str]:
    """The items of the list that the expression gives, each as JSON text."""

    def listed(value: Any) -> list[str]:
        if not isinstance(value, list | tuple | range):
            raise JobError("expression_failed", f"{key} ({source}) did not give a list.")
        return [json.dumps(item, ensure_ascii=False, allow_nan=False) for item in value]

    items: list[str] = _evaluate(source, variables, key, listed)
    if len(items) > limits.FAN_OUT:
        raise JobError(
            "too_many_items", f"{key} ({source}) gave {len(items)} items, and {limits.FAN_OUT} is the limit."
        )
    return items


def _evaluate(source: str, variables: Mapping[str, Any], key: str, convert: Callable[[Any], Any]) -> Any:
    """Jinja's own message may quote an output, so it is not passed on."""
    try:
        value = _require_defined(_compiled(source)(variables))
        if callable(value):
            raise jinja2.UndefinedError
        return convert(value)
    except jinja2.UndefinedError:
        cause = "it reads a field that the output lacks, or a stage that has not run"
    except _FAILURES as error:
        cause = f"it raised {type(error).__name__}"
    raise JobError("expression_failed", f"{key} ({source}) could not be evaluated: {cause}.")


@lru_cache(256)
def _compiled(source: str) -> Callable[..., Any]:
    return _JINJA.compile_expression(source, undefined_to_none=False)
