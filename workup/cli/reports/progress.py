"""The progress bar and remarks of a long run, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from workup.cli.terminal import escape_controls

Item = TypeVar("Item")


class TerminalReporter:
    def tell(self, text: str) -> None:
        tqdm.write(escape_controls(text), sys.stderr)

    def track(self, items: Iterable[Item], title: str, total: int, done: int = 0) -> Iterable[Item]:
        # Rows come in bursts, so the rate is the whole run's. A log gets the bar only now and then.
        pause = 0.1 if sys.stderr.isatty() else 10
        title = escape_controls(title)
        return tqdm(items, title, total, initial=done, smoothing=0, leave=False, mininterval=pause, delay=pause)
