"""Which page of the key-value cache holds which tokens. No torch.

A sequence gets pages for its prompt when it opens, and more as it grows. It gives back those that fall behind a
sliding window. Pages that no sequence holds keep their tokens until the room is needed, oldest first. A page is found
by the owner, the prompt's given embeddings, and every token up to its end with the adapter that applied to that token.

After `forget`, no page written before it is found again, and each is stale as soon as no sequence holds it. The runner
zeroes stale pages.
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

    # The first `freed` have been given back, and are -1.
    pages: list[int]
    freed: int
    # Those whose keys and values the pages hold.
    tokens: list[int]
    prompt_length: int
    # For each page so far, a hash of the root and of the tokens before that page.
    histories: list[bytes]
    # Other sequences may read this many leading tokens, so they can no longer be rewritten.
    shared: int
    # Its pages are never shared, and are stale once it gives them back.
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
        # Those that may hold keys and values. The others may have no memory behind them yet.
        self._written: set[int] = set()
        self._stale: list[int] = []
        self.clear()

    def clear(self) -> None:
        """Makes the cache cold, and zeroes nothing. No sequence may be open."""
        self._empty = list(reversed(range(self.count)))
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._holders: Counter[int] = Counter()
        self._tokens_after: dict[bytes, dict[int, list[int]]] = {}
        self._history_of: dict[int, bytes] = {}

    def forget(self, holdings: list[Holding]) -> None:
        """Drops every prefix. `holdings` are those of all the open sequences, which go on."""
        for holding in holdings:
            holding.private = True
        self._empty += self._idle
        self._idle.clear()
        self._tokens_after.clear()
        self._history_of.clear()
        self._stale += [page for page in self._empty if page in self._written]

    def take_stale(self) -> list[int]:
        """The pages to zero before anything more is written."""
        stale, self._stale = self._stale, []
        self._written.difference_update(stale)
        return stale

    def take(self, root: str, prompt: list[int]) -> Holding | None:
        """Room for the prompt, already holding its longest known start but for its last token.

        `root` hashes what the pages depend on beside tokens.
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
        """Room for a chunk from `start` to `end`. No later chunk starts earlier."""
        if (behind := self._behind(start)) > holding.freed:
            self._share(holding, PAGE * behind)
            self._drop(holding.pages[holding.freed : behind], holding.private)
            holding.pages[:behind], holding.freed = [-1] * behind, behind
        if (needed := pages_for(end) - len(holding.pages)) > self._available():
            return False
        holding.pages += [self._vacate() for _ in range(needed)]
        return True

    def begin(self, holding: Holding, start: int, count: int) -> None:
        """Before a step writes `count` tokens from `start`. What lay there is void even if the step fails."""
        may_start = holding.shared <= start <= len(holding.tokens) and self._behind(start) >= holding.freed
        if not may_start or not 0 < count <= PAGE * len(holding.pages) - start:
            raise ValueError(f"{count} tokens at position {start} lie outside what the sequence may write.")
        del holding.tokens[start:]
        self._written.update(holding.pages[start // PAGE : pages_for(start + count)])

    def record(self, holding: Holding, tokens: list[int]) -> None:
        """After the step. Only the prompt is shared at once: what follows it may be a draft."""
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
        # Last page first, since a page is of no use without those before it.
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
        """A page for one holder."""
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
