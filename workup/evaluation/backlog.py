"""Keeps a bounded number of rows on the server, and yields their results in input order."""

from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import TypeVar

from workup.datasets.records import OutputRow

Row = TypeVar("Row")

# Each row on the server is a waiting client, and by default the API allows 128 of those.
_MAX_BACKLOG = 64
# So that one slow row does not leave the workers idle, this many results per thread may wait behind it.
_RESULTS_PER_THREAD = 8
# An unfinished row keeps its media in memory, here and on the server. No more rows are read while they exceed this.
_MAX_MEDIA_BYTES = 64_000_000


def default_backlog(slots: int, is_temporary: bool) -> int:
    """A temporary server always has more rows queued. A shared server keeps one slot free for other callers."""
    return max(1, min(_MAX_BACKLOG, 2 * slots if is_temporary else slots - 1))


def map_in_order(
    run: Callable[[Row], OutputRow], rows: Iterator[Row], backlog: int, weigh: Callable[[Row], int] = lambda _: 0
) -> Iterator[OutputRow]:
    """`weigh` gives the size of a row's media in bytes."""
    pending: deque[tuple[AsyncResult[OutputRow], int]] = deque()
    pending_bytes = 0
    # Unlike ThreadPoolExecutor's, this pool's threads do not delay Ctrl-C while they wait for their jobs.
    with ThreadPool(backlog) as pool:
        for row in rows:
            pending_bytes += (weight := weigh(row))
            pending.append((pool.apply_async(run, [row]), weight))
            while pending and (
                len(pending) >= backlog * _RESULTS_PER_THREAD
                or pending_bytes > _MAX_MEDIA_BYTES
                or pending[0][0].ready()
            ):
                result, weight = pending.popleft()
                pending_bytes -= weight
                yield result.get()
        for result, _ in pending:
            yield result.get()
