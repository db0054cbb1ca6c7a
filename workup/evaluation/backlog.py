"""Keeps a bounded number of rows on the server, and hands their results back in input order."""

from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import TypeVar

from workup.datasets.records import OutputRow

Row = TypeVar("Row")

# Each row on the server is a waiting client, of which the API allows 128 by default.
_MOST = 64
# One slow row must not leave the slots idle, so this many results a thread may wait behind it.
_AHEAD = 8
# A row that has not ended holds its media, here and on the server. No more rows are read while they exceed this.
_MEDIA_BYTES = 64_000_000


def backlog_for(slots: int, own: bool) -> int:
    """A stack of its own always has the next row queued. A shared server keeps a slot free for live callers."""
    return max(1, min(_MOST, 2 * slots if own else slots - 1))


def in_order(
    run: Callable[[Row], OutputRow], rows: Iterator[Row], backlog: int, weigh: Callable[[Row], int] = lambda _: 0
) -> Iterator[OutputRow]:
    """`weigh` gives a row's bytes of media."""
    pending: deque[tuple[AsyncResult[OutputRow], int]] = deque()
    held = 0
    # Unlike an executor's, this pool's threads do not hold up Ctrl-C while they wait for their jobs.
    with ThreadPool(backlog) as pool:
        for row in rows:
            held += (weight := weigh(row))
            pending.append((pool.apply_async(run, [row]), weight))
            while pending and (len(pending) >= backlog * _AHEAD or held > _MEDIA_BYTES or pending[0][0].ready()):
                result, weight = pending.popleft()
                held -= weight
                yield result.get()
        for result, _ in pending:
            yield result.get()
