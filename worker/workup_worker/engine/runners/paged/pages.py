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

from workup_worker.engine.backends.interface import PAGE_TOKENS, pages_for


@dataclass
class PageTable:
    """One open sequence's part of the cache."""

    # The first `freed` pages have been given back, and are -1.
    pages: list[int]
    freed: int
    # The tokens whose keys and values the pages hold.
    tokens: list[int]
    prompt_length: int
    # For each page so far, a hash of the root and of the tokens before that page.
    prefix_hashes: list[bytes]
    # Other sequences may read this many leading tokens, so they can no longer be rewritten.
    shared: int
    # If true, its pages are never shared, and become stale when it frees them.
    private: bool = False


class PageAllocator:
    def __init__(
        self, count: int, copy_page: Callable[[int, int], None], reuse: bool, window: int | None, step_tokens: int
    ) -> None:
        """No layer looks further back than `window`, and no chunk is longer than `step_tokens`."""
        self.count, self.step_tokens = count, step_tokens
        self._copy_page, self._reuse, self._window = copy_page, reuse, window
        # The most pages that a sequence needs at once.
        self._max_pages_in_use = pages_for(window + step_tokens) + 1 if window else sys.maxsize
        # The longest sequence that fits, or None if any does.
        self.max_sequence_tokens = None if self._max_pages_in_use <= count else count * PAGE_TOKENS
        # The pages that may hold keys and values. The others may have no memory behind them yet.
        self._written: set[int] = set()
        self._stale: list[int] = []
        self.clear()

    def clear(self) -> None:
        """Empties the prefix cache without zeroing any page. No sequence may be open."""
        self._free = list(reversed(range(self.count)))
        self._evictable: OrderedDict[int, None] = OrderedDict()
        self._ref_counts: Counter[int] = Counter()
        self._tokens_after: dict[bytes, dict[int, list[int]]] = {}
        self._prefix_hash_of: dict[int, bytes] = {}

    def drop_prefixes(self, page_tables: list[PageTable]) -> None:
        """Drops every cached prefix. `page_tables` are those of all the open sequences, which continue."""
        for page_table in page_tables:
            page_table.private = True
        self._free += self._evictable
        self._evictable.clear()
        self._tokens_after.clear()
        self._prefix_hash_of.clear()
        self._stale += [page for page in self._free if page in self._written]

    def take_stale(self) -> list[int]:
        """Returns the pages that must be zeroed before anything more is written."""
        stale, self._stale = self._stale, []
        self._written.difference_update(stale)
        return stale

    def allocate(self, root: str, prompt: list[int]) -> PageTable | None:
        """Allocates pages for the prompt, reusing its longest cached prefix. The last token is never reused.

        `root` is a hash of what the pages depend on other than tokens. Returns None if too few pages are free.
        """
        prefix_hashes, pages = [root.encode()], list[int]()
        while True:
            wanted = prompt[PAGE_TOKENS * len(pages) : min(PAGE_TOKENS * (len(pages) + 1), len(prompt) - 1)]
            matched, page = self._longest_match(prefix_hashes[-1], wanted)
            if matched < PAGE_TOKENS:
                break
            pages.append(page)
            prefix_hashes.append(_extend_hash(prefix_hashes[-1], wanted))
        whole, freed = len(pages), self._pages_before_window(PAGE_TOKENS * len(pages) + matched)
        needed = min(pages_for(len(prompt)) - freed, self._max_pages_in_use) - (whole - freed)
        if needed > self._available() - sum(each in self._evictable for each in pages[freed:]):
            return None
        for each in pages[freed:]:
            self._evictable.pop(each, None)
            self._ref_counts[each] += 1
        pages = [-1] * freed + pages[freed:] + [self._take_page() for _ in range(needed)]
        if matched:
            self._written.add(pages[whole])
            self._copy_page(page, pages[whole])
        return PageTable(
            pages, freed, prompt[: PAGE_TOKENS * whole + matched], len(prompt), prefix_hashes, PAGE_TOKENS * whole
        )

    def grow(self, page_table: PageTable, start: int, end: int) -> bool:
        """Allocates pages for a chunk from `start` to `end`. No later chunk may start earlier."""
        if (behind := self._pages_before_window(start)) > page_table.freed:
            self._share(page_table, PAGE_TOKENS * behind)
            self._unreference(page_table.pages[page_table.freed : behind], page_table.private)
            page_table.pages[:behind], page_table.freed = [-1] * behind, behind
        if (needed := pages_for(end) - len(page_table.pages)) > self._available():
            return False
        page_table.pages += [self._take_page() for _ in range(needed)]
        return True

    def begin_write(self, page_table: PageTable, start: int, count: int) -> None:
        """Call this before a step writes `count` tokens from `start`.

        The old ones are invalid even if the step fails.
        """
        may_start = (
            page_table.shared <= start <= len(page_table.tokens)
            and self._pages_before_window(start) >= page_table.freed
        )
        if not may_start or not 0 < count <= PAGE_TOKENS * len(page_table.pages) - start:
            raise ValueError(f"{count} tokens at position {start} lie outside what the sequence may write.")
        del page_table.tokens[start:]
        self._written.update(page_table.pages[start // PAGE_TOKENS : pages_for(start + count)])

    def record(self, page_table: PageTable, tokens: list[int]) -> None:
        """Call this after the step. Only the prompt is shared at once, because what follows it may be a draft."""
        page_table.tokens += tokens
        self._share(page_table, min(len(page_table.tokens), page_table.prompt_length - 1))

    def free(self, page_table: PageTable) -> None:
        self._share(page_table, len(page_table.tokens))
        self._unreference(page_table.pages[page_table.freed :], page_table.private)

    def _pages_before_window(self, position: int) -> int:
        """How many leading pages no token from this position on can see."""
        return max(0, position - self._window + 1) // PAGE_TOKENS if self._window else 0

    def _available(self) -> int:
        return len(self._free) + len(self._evictable)

    def _unreference(self, pages: list[int], private: bool) -> None:
        # The last page is queued for eviction first, because a page is of no use without those before it.
        for page in reversed(pages):
            self._ref_counts[page] -= 1
            if self._ref_counts[page] == 0 and page in self._prefix_hash_of:
                self._evictable[page] = None
            elif self._ref_counts[page] == 0:
                self._free.append(page)
                if private and page in self._written:
                    self._stale.append(page)

    def _longest_match(self, prefix_hash: bytes, wanted: list[int]) -> tuple[int, int]:
        def common(tokens: list[int]) -> int:
            return sum(itertools.takewhile(bool, map(operator.eq, tokens, wanted)))

        known = self._tokens_after.get(prefix_hash, {})
        return max(((common(tokens), page) for page, tokens in known.items()), default=(0, 0))

    def _share(self, page_table: PageTable, end: int) -> None:
        if not self._reuse or page_table.private or end <= page_table.shared:
            return
        for index in range(page_table.shared // PAGE_TOKENS, pages_for(end)):
            page, prefix_hash = page_table.pages[index], page_table.prefix_hashes[index]
            tokens = page_table.tokens[PAGE_TOKENS * index : min(PAGE_TOKENS * (index + 1), end)]
            self._tokens_after.setdefault(prefix_hash, {})[page] = tokens
            self._prefix_hash_of[page] = prefix_hash
            if len(tokens) == PAGE_TOKENS:
                page_table.prefix_hashes.append(_extend_hash(prefix_hash, tokens))
        page_table.shared = end

    def _take_page(self) -> int:
        """Takes an empty page, or else evicts the oldest unused one."""
        if self._free:
            page = self._free.pop()
        else:
            page, _ = self._evictable.popitem(last=False)
            prefix_hash = self._prefix_hash_of.pop(page)
            del self._tokens_after[prefix_hash][page]
            if not self._tokens_after[prefix_hash]:
                del self._tokens_after[prefix_hash]
        self._ref_counts[page] = 1
        return page


def _extend_hash(prefix_hash: bytes, tokens: list[int]) -> bytes:
    return hashlib.sha256(prefix_hash + array("q", tokens).tobytes()).digest()
