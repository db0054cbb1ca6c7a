"""The interface through which a long run reports its progress."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")

START_AGAIN = "Give --overwrite to start again, or another --out."


class Reporter(Protocol):
    def report(self, text: str) -> None:
        """Shows a message to the user."""

    def track(self, items: Iterable[Item], title: str, total: int, done: int = 0) -> Iterable[Item]:
        """Yields the items and shows the progress. `done` of the `total` were finished earlier."""
