"""Which tokens go in each step, with no model."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engines import ScriptedRunner, job
from workup_worker.engine import Engine
from workup_worker.engine.sequence import Prompt, Sequence

# The letters a to z, and no EOS.
LETTERS = SimpleNamespace(size=26, eos=[], pieces=[bytes([97 + at]) for at in range(26)], byte_fallback=frozenset())
POISON = 25


def model(prompt, output):
    return np.eye(26)[(sum(prompt) + sum(output) + len(output)) % 26]


def sequence(length=3, limit=4, token=1, **options):
    return Sequence(job(), Prompt("", [token] * length), LETTERS, limit=limit, **options)


def expected(each):
    prompt, output = each.tokens[: each.prompt_tokens], []
    for _ in range(each.limit):
        output.append(int(model(prompt, output).argmax()))
    return bytes(97 + token for token in output).decode()


def start(*sequences, model=model, **options):
    # The tests build their sequences by hand, so the engine needs no preparer.
    engine = Engine(None, runner := ScriptedRunner(model, **options))
    for each in sequences:
        engine.add(each)
    return engine, runner


def drain(engine):
    """Each sequence's text or error, in the order in which they end."""
    ends = {}
    while engine.busy:
        ends |= {each.sequence: each.error or each.result.text for each in engine.step() if each.error or each.result}
    return ends


def shapes(runner):
    return [[(chunk.sequence, len(chunk.tokens)) for chunk in step] for step in runner.steps]


def test_the_scheduler_imports_no_torch():
    code = "import sys, workup_worker.engine.scheduler; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_plain_runner_gets_a_whole_prompt_then_a_token_a_step_one_job_after_another():
    first, second = sequence(500, 3), sequence(2, 1)
    engine, runner = start(first, second)
    drain(engine)
    assert shapes(runner) == [[(first.id, 500)], [(first.id, 1)], [(first.id, 1)], [(second.id, 2)]]


def test_a_job_joins_between_steps_and_a_long_prompt_stalls_no_job_that_is_writing():
    writer, long = sequence(2, 30), sequence(100, 1)
    engine, runner = start(writer, slots=2, step_tokens=16)
    engine.step()
    engine.add(long)
    assert list(drain(engine)) == [long, writer]
    assert all(step[0] == (writer.id, 1) for step in shapes(runner)[1:])


def test_a_short_prompt_behind_a_long_one_does_not_wait_for_its_end():
    long, short = sequence(400, 1), sequence(4, 1)
    assert list(drain(start(long, short, slots=2, step_tokens=16)[0])) == [short, long]


def test_a_job_that_waits_for_cache_is_not_overtaken():
    jobs = [sequence(9, 4), sequence(12, 4), sequence(1, 4)]
    engine, runner = start(*jobs, slots=3, step_tokens=32, cache_tokens=20)
    assert list(drain(engine)) == jobs
    assert [len(step) for step in runner.steps] == [1] * 4 + [2] * 4


def test_when_the_cache_runs_out_the_least_urgent_job_gives_way_and_keeps_its_text():
    low, normal = sequence(4, 12), sequence(4, 12, token=2)
    engine, _ = start(slots=2, step_tokens=32, cache_tokens=20)
    engine.add(low, rank=2)
    engine.add(normal, rank=1)
    assert list(drain(engine).items()) == [(normal, expected(normal)), (low, expected(low))]
    assert engine.scheduler.preemptions == 1


def test_an_urgent_job_runs_at_once_though_a_large_one_fills_the_cache():
    large, urgent = sequence(16, 4), sequence(3, 1, token=2)
    engine, _ = start(slots=16, step_tokens=32, cache_tokens=19)
    engine.add(large, rank=2)
    engine.step(), engine.step()
    engine.add(urgent, rank=0)
    assert [each.sequence for each in engine.step() if each.result] == [urgent]
    assert (drain(engine), engine.scheduler.preemptions) == ({large: expected(large)}, 1)


def test_a_preempted_job_that_is_removed_gets_no_more_updates():
    first, second = sequence(4, 12), sequence(4, 12)
    engine, runner = start(first, second, slots=2, step_tokens=32, cache_tokens=20)
    while not engine.scheduler.preemptions:
        engine.step()
    engine.remove(second)
    assert (drain(engine), runner.held) == ({first: expected(first)}, {})


def test_a_job_that_can_never_fit_is_refused_and_the_next_runs():
    large, small = sequence(30), sequence()
    ends = drain(start(large, small, slots=2, step_tokens=32, cache_tokens=20)[0])
    assert (ends[large].code, ends[small]) == ("cache_exceeded", expected(small))


def test_a_job_with_no_limit_of_its_own_fails_clearly_when_it_fills_the_cache():
    endless = sequence(limit=100, cache_tokens=20)
    assert drain(start(endless, step_tokens=32, cache_tokens=20)[0])[endless].code == "cache_exceeded"


def test_a_job_that_must_run_alone_shares_no_step():
    before, suspect, after = sequence(), sequence(), sequence()
    engine, runner = start(before, slots=4, step_tokens=32)
    engine.add(suspect, alone=True)
    engine.add(after)
    assert list(drain(engine)) == [before, suspect, after]
    assert all(len(step) == 1 for step in runner.steps)


def test_a_removed_job_gives_its_slot_back_and_gets_no_more_updates():
    running, waiting, last = sequence(limit=99), sequence(), sequence()
    engine, runner = start(running, waiting, last)
    engine.step()
    for each in (running, waiting, running):
        engine.remove(each)
    assert (drain(engine), runner.held) == ({last: expected(last)}, {})


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (MemoryError(), "out_of_memory"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), "out_of_memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "out_of_memory"),
        (IndexError("the patient's words"), "generation_failed"),
    ],
)
def test_a_step_that_fails_fails_only_the_job_that_is_its_cause_and_quotes_no_library(error, code):
    def failing(prompt, output):
        if POISON in prompt and len(output) == 2:
            raise error
        return model(prompt, output)

    good, bad, later = sequence(), sequence(token=POISON), sequence(token=2)
    engine, runner = start(good, bad, later, model=failing, slots=2, step_tokens=32)
    ends = drain(engine)
    assert (ends[good], ends[later], ends[bad].code, runner.held) == (expected(good), expected(later), code, {})
    assert "patient" not in repr(ends[bad]) and ends[bad].__context__ is None


def test_a_broken_device_is_no_jobs_fault_and_ends_the_loop():
    class AcceleratorError(RuntimeError):
        pass

    def broken(prompt, output):
        raise AcceleratorError("CUDA error: an illegal memory access was encountered")

    with pytest.raises(AcceleratorError):
        start(sequence(), model=broken)[0].step()


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(1, 30), st.integers(0, 16), st.integers(0, 5), st.booleans(), st.integers(0, 2)),
        max_size=8,
    ),
    st.integers(1, 4),
    st.integers(4, 16),
    st.sampled_from([None, 46, 90]),
)
def test_every_job_ends_with_its_own_text_and_no_step_is_too_large(arrivals, slots, step_tokens, cache_tokens):
    engine, runner = start(slots=slots, step_tokens=step_tokens, cache_tokens=cache_tokens)
    jobs, updates = [], []
    for token, (length, limit, pause, alone, rank) in enumerate(arrivals):
        jobs.append(sequence(length, limit, token))
        engine.add(jobs[-1], alone, rank)
        updates += [update for _ in range(pause) for update in engine.step()]
    ends = {each.sequence: each.result.text for each in updates if each.result} | drain(engine)
    assert ends == {each: expected(each) for each in jobs}
    assert all(0 < sum(len(chunk.tokens) for chunk in step) <= step_tokens for step in runner.steps)
    assert not runner.held
