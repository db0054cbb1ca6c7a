"""Workup's errors. A message explains the cause, and never quotes a prompt or an output."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

# The keys of a pydantic error's context that state the broken rule. Other keys may quote the user's value.
_CONSTRAINT_KEYS = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern", "expected")


class WorkupError(Exception):
    """An error that the caller can act on. `code` is stable, and the message is written for people.

    `param` is the request field to change, if the message advises changing one.
    """

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.param = param

    def __str__(self) -> str:
        return self.message


class SetupError(WorkupError):
    """A problem with the settings, the files or the machine. The message is one line and includes the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__("setup", message)
        self.args = (message,)


class JobError(WorkupError):
    """Why a job cannot succeed. docs/reference/jobs.md lists the codes."""


class LimitError(ValueError):
    """Raised by a validator so that the API's field error lists the exceeded limits in its `ctx`."""

    def __init__(self, message: str, **limits: int) -> None:
        super().__init__(message)
        self.limits = limits


def pluralize(number: int, noun: str) -> str:
    """Formats a number with its noun: `1 row`, `1,200 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def field_errors(error: "ValidationError") -> list[dict[str, Any]]:
    """Pydantic's validation errors without their input values, which may be patient text."""
    return [
        {
            "loc": each["loc"],
            "msg": each["msg"].removeprefix("Value error, "),
            "type": each["type"],
            "ctx": _constraints(each.get("ctx", {})),
        }
        for each in error.errors(include_url=False, include_input=False)
    ]


def _constraints(context: dict[str, Any]) -> dict[str, Any]:
    if isinstance(cause := context.get("error"), LimitError):
        return cause.limits
    return {name: context[name] for name in _CONSTRAINT_KEYS if name in context}


def explain_validation_error(
    error: "ValidationError",
    name: Callable[[list[str]], str] = ".".join,
    if_unknown: Callable[[list[str]], str] = lambda path: "Remove it.",
) -> str:
    """Describes the most relevant validation error in one sentence.

    `name` formats a field's path the way the user wrote it. `if_unknown` gives the advice for an unknown key.
    """
    # A union reports an error for each alternative. The one with the longest path came closest to matching.
    found = max(field_errors(error), key=lambda each: (len(each["loc"]), each["type"] == "extra_forbidden"))
    path = [str(part) for part in found["loc"] if part != "str" and "[" not in str(part)]
    if found["type"] == "extra_forbidden":
        return f"{name(path)} is not a known key. {if_unknown(path or [''])}"
    if found["type"] == "missing":
        return f"{name(path)} is missing."
    return f"{name(path)}: {found['msg']}." if path else f"{found['msg']}."
