"""Allocates the pages of the key-value cache, with prefix caching. This module does not import torch.

A sequence gets pages for its prompt when it opens, and more as it grows. It frees those that fall behind a sliding
window. Pages that no sequence uses keep their tokens until the room is needed, and the oldest are evicted first. A
page's key covers the owner, the prompt's embeddings, and every token up to the page's end with the adapter that applied
to it.

After `drop_prefixes`, no page that was written earlier is reused, and each becomes stale as soon as no sequence uses
it. The runner zeroes stale pages.
"""

import hashlib
import itertools
import operator
import sys
from array import array
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from workup_worker.engine.backends.interface import PAGE, pages_for


@dataclass
class Holding:
    """One open sequence's part of the cache."""

    # The first `freed` pages have been given back, and are -1.
    pages: list[int]
    freed: int
    # The tokens whose keys and values the pages hold.
    tokens: list[int]
    prompt_length: int
    # For each page so far, a hash of the root and of the tokens before that page.
    histories: list[bytes]
    # Other sequences may read this many leading tokens, so they can no longer be rewritten.
    shared: int
    # If true, its pages are never shared, and become stale when it frees them.
    private: bool = False


class Pages:
    def __init__(
        self, count: int, copy_page: Callable[[int, int], None], reuse: bool, window: int | None, step_tokens: int
    ) -> None:
        """No layer looks further back than `window`, and no chunk is longer than `step_tokens`."""
        self.count, self.step_tokens = count, step_tokens
        self._copy_page, self._reuse, self._window = copy_page, reuse, window
        # The most pages that a sequence needs at once.
        self._span = pages_for(window + step_tokens) + 1 if window else sys.maxsize
        # The longest sequence that fits, or None if any does.
        self.longest = None if self._span <= count else count * PAGE
        # The pages that may hold keys and values. The others may have no memory behind them yet.
        self._written: set[int] = set()
        self._stale: list[int] = []
        self.clear()

    def clear(self) -> None:
        """Empties the prefix cache without zeroing any page. No sequence may be open."""
        self._empty = list(reversed(range(self.count)))
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._holders: Counter[int] = Counter()
        self._tokens_after: dict[bytes, dict[int, list[int]]] = {}
        self._history_of: dict[int, bytes] = {}

    def forget(self, holdings: list[Holding]) -> None:
        """Drops every cached prefix. `page_tables` are those of all the open sequences, which continue."""
        for holding in holdings:
            holding.private = True
        self._empty += self._idle
        self._idle.clear()
        self._tokens_after.clear()
        self._history_of.clear()
        self._stale += [page for page in self._empty if page in self._written]

    def take_stale(self) -> list[int]:
        """Returns the pages that must be zeroed before anything more is written."""
        stale, self._stale = self._stale, []
        self._written.difference_update(stale)
        return stale

    def take(self, root: str, prompt: list[int]) -> Holding | None:
        """Allocates pages for the prompt, reusing its longest cached prefix. The last token is never reused.

        `root` is a hash of what the pages depend on other than tokens. Returns None if too few pages are free.
        """
        histories, pages = [root.encode()], list[int]()
        while True:
            wanted = prompt[PAGE * len(pages) : min(PAGE * (len(pages) + 1), len(prompt) - 1)]
            matched, page = self._longest_match(histories[-1], wanted)
            if matched < PAGE:
                break
            pages.append(page)
            histories.append(_extend(histories[-1], wanted))
        whole, freed = len(pages), self._behind(PAGE * len(pages) + matched)
        needed = min(pages_for(len(prompt)) - freed, self._span) - (whole - freed)
        if needed > self._available() - sum(each in self._idle for each in pages[freed:]):
            return None
        for each in pages[freed:]:
            self._idle.pop(each, None)
            self._holders[each] += 1
        pages = [-1] * freed + pages[freed:] + [self._vacate() for _ in range(needed)]
        if matched:
            self._written.add(pages[whole])
            self._copy_page(page, pages[whole])
        return Holding(pages, freed, prompt[: PAGE * whole + matched], len(prompt), histories, PAGE * whole)

    def grow(self, holding: Holding, start: int, end: int) -> bool:
        """Allocates pages for a chunk from `start` to `end`. No later chunk may start earlier."""
        if (behind := self._behind(start)) > holding.freed:
            self._share(holding, PAGE * behind)
            self._drop(holding.pages[holding.freed : behind], holding.private)
            holding.pages[:behind], holding.freed = [-1] * behind, behind
        if (needed := pages_for(end) - len(holding.pages)) > self._available():
            return False
        holding.pages += [self._vacate() for _ in range(needed)]
        return True

    def begin(self, holding: Holding, start: int, count: int) -> None:
        """Call this before a step writes `count` tokens from `start`.

        The old ones are invalid even if the step fails.
        """
        may_start = holding.shared <= start <= len(holding.tokens) and self._behind(start) >= holding.freed
        if not may_start or not 0 < count <= PAGE * len(holding.pages) - start:
            raise ValueError(f"{count} tokens at position {start} lie outside what the sequence may write.")
        del holding.tokens[start:]
        self._written.update(holding.pages[start // PAGE : pages_for(start + count)])

    def record(self, holding: Holding, tokens: list[int]) -> None:
        """Call this after the step. Only the prompt is shared at once, because what follows it may be a draft."""
        holding.tokens += tokens
        self._share(holding, min(len(holding.tokens), holding.prompt_length - 1))

    def release(self, holding: Holding) -> None:
        self._share(holding, len(holding.tokens))
        self._drop(holding.pages[holding.freed :], holding.private)

    def _behind(self, position: int) -> int:
        """How many leading pages no token from this position on can see."""
        return max(0, position - self._window + 1) // PAGE if self._window else 0

    def _available(self) -> int:
        return len(self._empty) + len(self._idle)

    def _drop(self, pages: list[int], private: bool) -> None:
        # The last page is queued for eviction first, because a page is of no use without those before it.
        for page in reversed(pages):
            self._holders[page] -= 1
            if self._holders[page] == 0 and page in self._history_of:
                self._idle[page] = None
            elif self._holders[page] == 0:
                self._empty.append(page)
                if private and page in self._written:
                    self._stale.append(page)

    def _longest_match(self, history: bytes, wanted: list[int]) -> tuple[int, int]:
        def common(tokens: list[int]) -> int:
            return sum(itertools.takewhile(bool, map(operator.eq, tokens, wanted)))

        known = self._tokens_after.get(history, {})
        return max(((common(tokens), page) for page, tokens in known.items()), default=(0, 0))

    def _share(self, holding: Holding, end: int) -> None:
        if not self._reuse or holding.private or end <= holding.shared:
            return
        for index in range(holding.shared // PAGE, pages_for(end)):
            page, history = holding.pages[index], holding.histories[index]
            tokens = holding.tokens[PAGE * index : min(PAGE * (index + 1), end)]
            self._tokens_after.setdefault(history, {})[page] = tokens
            self._history_of[page] = history
            if len(tokens) == PAGE:
                holding.histories.append(_extend(history, tokens))
        holding.shared = end

    def _vacate(self) -> int:
        """Takes an empty page, or else evicts the oldest unused one."""
        if self._empty:
            page = self._empty.pop()
        else:
            page, _ = self._idle.popitem(last=False)
            history = self._history_of.pop(page)
            del self._tokens_after[history][page]
            if not self._tokens_after[history]:
                del self._tokens_after[history]
        self._holders[page] = 1
        return page


def _extend(history: bytes, tokens: list[int]) -> bytes:
    return hashlib.sha256(history + array("q", tokens).tobytes()).digest()
