"""Shows the progress bar and messages of a long run, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from workup.cli.terminal import escape_controls, print_status

Item = TypeVar("Item")


class TerminalReporter:
    _bar: tqdm | None = None

    def report(self, text: str) -> None:
        # Before the bar is due, `tqdm.write` would draw it early and then leave it on the screen.
        if self._bar is not None and self._bar.format_dict["elapsed"] >= _update_interval():
            tqdm.write(escape_controls(text), sys.stderr)
        else:
            print_status(text)

    def track(self, items: Iterable[Item], title: str, total: int, done: int = 0) -> Iterable[Item]:
        # Rows finish in bursts, so the rate is averaged over the whole run.
        title, pause = escape_controls(title), _update_interval()
        self._bar = tqdm(items, title, total, initial=done, smoothing=0, leave=False, mininterval=pause, delay=pause)
        return self._bar


def _update_interval() -> float:
    """Seconds before the bar appears, and between its updates. It is longer when standard error is a log."""
    return 0.1 if sys.stderr.isatty() else 10
