"""How a long run tells its caller what it is doing."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")

START_AGAIN = "Give --overwrite to start again, or another --out."


class Reporter(Protocol):
    def tell(self, text: str) -> None:
        """A remark for the user."""

    def track(self, items: Iterable[Item], title: str, total: int, done: int = 0) -> Iterable[Item]:
        """Yields the items and shows the progress. `done` of the `total` were finished earlier."""
