"""A back end that could break its whole process is first tried in a child. The CPU's stands in for a GPU's."""

import dataclasses
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.models import describe
from workup_worker.engine import load_engine
from workup_worker.engine.backends import BACKENDS, Entry

CRASHING = """
import os
from workup_worker.engine.backends import Entry

class Crashing(Entry):
    def build(self, model):
        os.abort()
"""


@pytest.fixture
def children(monkeypatch):
    started, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda command, **options: started.append(command) or run(command, **options)
    )
    return lambda: sum(str(command[-1]).endswith(".trial") for command in started)


def start(base, **changes):
    return load_engine(*describe(base, {}, cache_dir=Path("cache").resolve(), **changes)).info


def test_a_pass_is_kept_and_the_back_end_is_then_used_at_any_slots(tiny_mistral, monkeypatch, children):
    monkeypatch.setitem(BACKENDS, "cpu", dataclasses.replace(BACKENDS["cpu"], tried_on=("cpu",)))
    for slots in (1, 4):
        info = start(tiny_mistral, slots=slots)
        assert (info.backend, info.runner_note, children()) == ("cpu", None, 1)


def test_after_a_crash_the_worker_runs_another_way_and_says_why(tiny_mistral, tmp_path, monkeypatch, children):
    (tmp_path / "crashing.py").write_text(CRASHING)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    from crashing import Crashing

    monkeypatch.setitem(BACKENDS, "cpu", Crashing("cpu", "CpuBackend", 1, ("cpu",), tried_on=("cpu",)))
    monkeypatch.setitem(BACKENDS, "torch", Entry("torch", "TorchBackend", 1, ("cpu",), only_for_batches=True))
    first, second = start(tiny_mistral, slots=4), start(tiny_mistral, slots=1)
    assert (first.backend, first.slots, second.runner, children()) == ("torch", 4, "plain", 1)
    assert first.runner_note == "The cpu back end is not used: its self-check crashed (Aborted)."
    assert "at an earlier start (`workup check-device` tries it again)" in second.runner_note
