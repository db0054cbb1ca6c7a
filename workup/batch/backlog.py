"""Keeps a bounded number of rows on the server, and hands their results back in input order."""

from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.pool import AsyncResult, ThreadPool

from workup.batch.results import Result
from workup.batch.rows import Row

# Each row on the server holds one of the API's seats for waiting clients, of which there are 128 by default.
_MOST = 64
# One slow row must not leave the slots idle, so this many results a thread may wait behind it.
_AHEAD = 8


def backlog_for(slots: int, own: bool) -> int:
    """A stack of its own always has the next row queued. A shared server keeps a slot free for live callers."""
    return max(1, min(_MOST, 2 * slots if own else slots - 1))


def in_order(run: Callable[[Row], Result], rows: Iterator[Row], backlog: int) -> Iterator[Result]:
    pending: deque[AsyncResult[Result]] = deque()
    # Unlike an executor's, this pool's threads do not hold up Ctrl-C while they wait for their jobs.
    with ThreadPool(backlog) as pool:
        for row in rows:
            pending.append(pool.apply_async(run, [row]))
            while pending and (len(pending) >= backlog * _AHEAD or pending[0].ready()):
                yield pending.popleft().get()
        while pending:
            yield pending.popleft().get()
