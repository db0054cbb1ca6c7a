"""What the local generator guarantees about steps, on an engine whose steps the test controls."""

import queue
import subprocess
import sys

from workup_worker.engine.local_generator import LocalGenerator, Run


class SteppedEngine:
    def __init__(self):
        self.calls, self.permits = queue.SimpleQueue(), queue.SimpleQueue()

    def add(self, sequence, alone, rank):
        self.calls.put(f"add {sequence}")

    def remove(self, sequence):
        self.calls.put(f"remove {sequence}")

    def clear_caches(self):
        self.calls.put("clear")

    def step(self):
        self.calls.put("step")
        self.permits.get()
        return []


def test_a_run_that_is_stopped_during_a_step_is_in_no_later_one():
    engine, run = SteppedEngine(), Run()
    LocalGenerator(engine, step_timeout_seconds=1e9).start(run, "job", alone=False, rank=0)
    assert [engine.calls.get(timeout=60) for _ in range(2)] == ["add job", "step"]
    run.done.set()
    engine.permits.put(None)
    assert engine.calls.get(timeout=60) == "remove job"


def test_clearing_caches_wakes_an_idle_generator():
    engine = SteppedEngine()
    assert LocalGenerator(engine, step_timeout_seconds=1e9).clear_caches().wait(60)
    assert engine.calls.get_nowait() == "clear" and engine.calls.empty()


def test_caches_are_cleared_between_steps_and_after_the_runs_that_were_stopped():
    engine, run = SteppedEngine(), Run()
    (generator := LocalGenerator(engine, step_timeout_seconds=1e9)).start(run, "job", alone=False, rank=0)
    assert [engine.calls.get(timeout=60) for _ in range(2)] == ["add job", "step"]
    done = [generator.clear_caches(), generator.clear_caches()]
    run.done.set()
    assert not done[0].is_set()
    engine.permits.put(None)
    assert all(each.wait(60) for each in done)
    assert [engine.calls.get_nowait() for _ in range(engine.calls.qsize())] == ["remove job", "clear"]


def test_a_run_that_was_being_prepared_while_caches_were_cleared_is_cleared_too():
    engine, early = SteppedEngine(), Run()
    generator = LocalGenerator(engine, step_timeout_seconds=1e9)
    assert generator.clear_caches().wait(60)
    generator.start(early, "early", alone=False, rank=0)
    assert [engine.calls.get(timeout=60) for _ in range(4)] == ["clear", "add early", "clear", "step"]
    generator.start(Run(), "late", alone=False, rank=0)
    engine.permits.put(None)
    assert [engine.calls.get(timeout=60) for _ in range(2)] == ["add late", "step"]


HANG = """
import threading, types
from workup_worker.engine.local_generator import LocalGenerator, Run
engine = types.SimpleNamespace(add=lambda *_: None, step=threading.Event().wait)
LocalGenerator(engine, step_timeout_seconds=0.1).start(Run(), "job", alone=False, rank=0)
threading.Event().wait()
"""


def test_the_watchdog_ends_a_process_whose_step_hangs():
    done = subprocess.run([sys.executable, "-c", HANG], capture_output=True, text=True, timeout=120)
    assert done.returncode == 70
    assert "step_hung" in done.stdout + done.stderr
