"""The bar that a long run shows on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from workup.cli.terminal import inert

Item = TypeVar("Item")


def with_bar(items: Iterable[Item], title: str, total: int, done: int = 0) -> Iterable[Item]:
    # Rows come in bursts, so the rate is the whole run's. A log gets the bar only now and then.
    pause = 0.1 if sys.stderr.isatty() else 10
    return tqdm(items, inert(title), total, initial=done, smoothing=0, leave=False, mininterval=pause, delay=pause)


def tell_above(text: str) -> None:
    tqdm.write(inert(text), sys.stderr)
