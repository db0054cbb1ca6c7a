"""The progress bar and remarks of a long run, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from workup.cli.terminal import escape_controls, tell

Item = TypeVar("Item")


class TerminalReporter:
    _bar: tqdm | None = None

    def tell(self, text: str) -> None:
        # tqdm would draw a bar that is not yet due, and then leave it on the screen.
        if self._bar is not None and self._bar.format_dict["elapsed"] >= _pause():
            tqdm.write(escape_controls(text), sys.stderr)
        else:
            tell(text)

    def track(self, items: Iterable[Item], title: str, total: int, done: int = 0) -> Iterable[Item]:
        # Rows come in bursts, so the rate is the whole run's.
        title, pause = escape_controls(title), _pause()
        self._bar = tqdm(items, title, total, initial=done, smoothing=0, leave=False, mininterval=pause, delay=pause)
        return self._bar


def _pause() -> float:
    """Seconds before the bar appears, and between its updates. A log gets it only now and then."""
    return 0.1 if sys.stderr.isatty() else 10
