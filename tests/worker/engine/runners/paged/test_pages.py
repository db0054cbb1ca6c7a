"""The cache's bookkeeping, against a model of its memory in which each place names all that it depends on."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workup_worker.engine.backends.interface import PAGE_TOKENS
from workup_worker.engine.runners.paged.pages import PageAllocator


def cache(count: int, reuse: bool = True, window: int | None = None) -> tuple[PageAllocator, list[list]]:
    memory = [[None] * PAGE_TOKENS for _ in range(count)]

    def copy_page(source, target):
        memory[target] = list(memory[source])

    return PageAllocator(count, copy_page, reuse, window, step_tokens=200), memory


def zero_stale(pages, memory):
    for page in pages.take_stale():
        assert any(memory[page]), "a page that was never written"
        memory[page] = [None] * PAGE_TOKENS


def write(pages, memory, adapter, page_table, start, tokens):
    grown = pages.grow(page_table, start, start + len(tokens))
    zero_stale(pages, memory)
    if not grown:
        return
    pages.begin_write(page_table, start, len(tokens))
    pages.record(page_table, tokens)
    for position in range(start, start + len(tokens)):
        memory[page_table.pages[position // PAGE_TOKENS]][position % PAGE_TOKENS] = (
            adapter,
            page_table.tokens[: position + 1],
        )


@settings(max_examples=80)
@given(st.randoms(use_true_random=True), st.sampled_from([None, 5, 70]))
def test_a_sequence_reads_only_what_its_own_tokens_wrote_and_no_page_is_lost(random, window):
    (pages, memory), running = cache(12, window=window), []
    for _ in range(60):
        if random.random() < 0.05:
            pages.drop_prefixes([page_table for _, _, page_table in running])
            zero_stale(pages, memory)
            held = {page for _, _, page_table in running for page in page_table.pages}
            assert not [page for page in range(12) if page not in held and any(memory[page])]
        if not running or random.random() < 0.4:
            prompt = [0] * random.choice((1, 63, 64, 65, 130, 300)) + random.choices((0, 1), k=random.randint(0, 3))
            adapter = random.choice("ab")
            if page_table := pages.allocate(adapter, prompt):
                assert len(page_table.tokens) < len(prompt)
                running.append((adapter, prompt, page_table))
        if not running:
            continue
        adapter, prompt, page_table = chosen = random.choice(running)
        if random.random() < 0.3:
            pages.free(page_table)
            zero_stale(pages, memory)
            running = [each for each in running if each is not chosen]
        elif (done := len(page_table.tokens)) < len(prompt):
            write(pages, memory, adapter, page_table, done, prompt[done : done + random.choice((5, 64, 200))])
        else:
            write(pages, memory, adapter, page_table, len(prompt), random.choices((0, 1), k=random.randint(1, 10)))
        for adapter, _, page_table in running:
            for at in range(max(0, len(page_table.tokens) - window + 1) if window else 0, len(page_table.tokens)):
                assert memory[page_table.pages[at // PAGE_TOKENS]][at % PAGE_TOKENS] == (
                    adapter,
                    page_table.tokens[: at + 1],
                )
    for _, _, page_table in running:
        pages.free(page_table)
    assert pages.grow(whole := pages.allocate("c", [1]), 0, 12 * PAGE_TOKENS) and len(set(whole.pages)) == 12


@pytest.mark.parametrize(("reuse", "held"), [(True, 70), (False, 0)])
def test_a_prefix_is_reused_to_the_token_unless_reuse_is_off(reuse, held):
    pages, memory = cache(8, reuse)
    write(pages, memory, "a", pages.allocate("a", [1] * 100), 0, [1] * 100)
    assert len(pages.allocate("a", [1] * 70 + [2] * 30).tokens) == held


@pytest.mark.parametrize("window", [None, 70])
def test_pages_in_use_when_prefixes_are_dropped_are_never_shared_and_are_zeroed_when_freed(window):
    pages, memory = cache(16, window=window)
    write(pages, memory, "a", first := pages.allocate("a", [1] * 100), 0, [1] * 100)
    second = pages.allocate("a", [1] * 100)
    pages.drop_prefixes([first, second])
    write(pages, memory, "a", first, 100, [1] * 200)
    write(pages, memory, "a", first, 300, [1])
    pages.free(first)
    zero_stale(pages, memory)
    assert [page for page in range(16) if any(memory[page])] == sorted(second.pages)
    pages.free(second)
    zero_stale(pages, memory)
    assert not any(map(any, memory)) and pages.allocate("a", [1] * 100).tokens == []


def test_a_sequence_takes_room_for_its_prompt_and_then_a_page_at_a_time():
    pages, _ = cache(3)
    first = pages.allocate("a", [1] * (PAGE_TOKENS + 1))
    assert pages.allocate("a", [2] * (PAGE_TOKENS + 1)) is None
    second = pages.allocate("a", [2])
    assert pages.grow(second, 0, PAGE_TOKENS) and not pages.grow(second, 0, PAGE_TOKENS + 1)
    pages.free(first)
    assert pages.grow(second, 0, 3 * PAGE_TOKENS)


def test_under_a_window_a_sequence_outgrows_the_cache():
    pages, memory = cache(6, window=70)
    page_table = pages.allocate("a", [1] * 2000)
    for start in range(0, 2000, 200):
        write(pages, memory, "a", page_table, start, [1] * 200)
    assert (pages.max_sequence_tokens, len(page_table.tokens)) == (None, 2000)


@pytest.mark.parametrize(("start", "count"), [(1, 1), (0, PAGE_TOKENS + 1), (0, 0), (-1, 1)])
def test_a_write_outside_the_sequence_is_refused(start, count):
    pages, _ = cache(3)
    with pytest.raises(ValueError, match="outside"):
        pages.begin_write(pages.allocate("a", [1]), start, count)
