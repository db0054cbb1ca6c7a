"""Where two JSON values differ. Putting each change's `b` in the place of its `a` turns one value into the other."""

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
        """The pointer with `*` for each place in a list, so that cases can be counted by it."""
        return "".join("/*" if isinstance(step, int) else f"/{_escaped(step)}" for step in self.path)


def changes(a: Any, b: Any, path: tuple[str | int, ...] = ()) -> Iterator[Change]:
    """The innermost ones. A list may be a ranking, so its items are compared by their places."""
    if isinstance(a, list) and isinstance(b, list):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    elif not (isinstance(a, dict) and isinstance(b, dict)):
        # To Python, true equals 1.
        if a is not b and (a is ABSENT or b is ABSENT or json.dumps(a) != json.dumps(b)):
            yield Change(path, a, b)
        return
    for step in a | b:
        yield from changes(a.get(step, ABSENT), b.get(step, ABSENT), (*path, step))


def _escaped(step: str | int) -> str:
    return str(step).replace("~", "~0").replace("/", "~1")
