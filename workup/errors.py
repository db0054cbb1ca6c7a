"""Our errors. A message names the cause in our own words, and never quotes a prompt or an output."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

# The parts of a pydantic error's context that state the rule. Others may quote the value.
_RULES = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern", "expected")


class WorkupError(Exception):
    """Something that the caller can act on. `code` is stable; the message is for people.

    `param` is the request's field to change, if the message advises changing one.
    """

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.param = param

    def __str__(self) -> str:
        return self.message


class SetupError(WorkupError):
    """A mistake in the settings, the files or the machine: one line, with the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__("setup", message)
        self.args = (message,)


class JobError(WorkupError):
    """Why a job cannot succeed. docs/reference/jobs.md lists the codes."""


class LimitError(ValueError):
    """For a validator to raise, with the limits that a field error then has in its `ctx`."""

    def __init__(self, message: str, **limits: int) -> None:
        super().__init__(message)
        self.limits = limits


def counted(number: int, noun: str) -> str:
    """For a message: `1 row`, `1,200 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def field_errors(error: "ValidationError") -> list[dict[str, Any]]:
    """Pydantic's findings, without the values that they are about."""
    return [
        {
            "loc": each["loc"],
            "msg": each["msg"].removeprefix("Value error, "),
            "type": each["type"],
            "ctx": _rule(each.get("ctx", {})),
        }
        for each in error.errors(include_url=False, include_input=False)
    ]


def _rule(context: dict[str, Any]) -> dict[str, Any]:
    if isinstance(cause := context.get("error"), LimitError):
        return cause.limits
    return {name: context[name] for name in _RULES if name in context}


def explain(
    error: "ValidationError",
    name: Callable[[list[str]], str] = ".".join,
    if_unknown: Callable[[list[str]], str] = lambda path: "Remove it.",
) -> str:
    """One sentence for a person. `name` spells a field's path as they wrote it."""
    # Of the forms that a field may have, the one that was come closest to has the longest path.
    found = max(field_errors(error), key=lambda each: (len(each["loc"]), each["type"] == "extra_forbidden"))
    path = [str(part) for part in found["loc"] if part != "str" and "[" not in str(part)]
    if found["type"] == "extra_forbidden":
        return f"{name(path)} is not a known key. {if_unknown(path or [''])}"
    if found["type"] == "missing":
        return f"{name(path)} is missing."
    return f"{name(path)}: {found['msg']}." if path else f"{found['msg']}."
