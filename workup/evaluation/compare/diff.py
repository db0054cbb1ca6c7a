"""Finds the differences between two JSON values. Replacing each change's `a` with its `b` turns one into the other."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from workup.evaluation.answers import ABSENT


class Change(NamedTuple):
    path: tuple[str | int, ...]
    a: Any
    b: Any

    @property
    def pointer(self) -> str:
        return "".join(f"/{_escaped(step)}" for step in self.path)

    @property
    def field(self) -> str:
        """The pointer with `*` for each list index, so that changes can be counted by field."""
        return "".join("/*" if isinstance(step, int) else f"/{_escaped(step)}" for step in self.path)


def find_changes(a: Any, b: Any, path: tuple[str | int, ...] = ()) -> Iterator[Change]:
    """Yields the innermost differences. A list may be a ranking, so its items are compared by index."""
    if isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    elif not (isinstance(a, dict) and isinstance(b, dict)):
        # The values are compared as JSON text, because in Python True equals 1.
        if a is not b and (a is ABSENT or b is ABSENT or json.dumps(a) != json.dumps(b)):
            yield Change(path, a, b)
        return
    for step in a | b:
        yield from find_changes(a.get(step, ABSENT), b.get(step, ABSENT), (*path, step))


def _escaped(step: str | int) -> str:
    return str(step).replace("~", "~0").replace("/", "~1")
