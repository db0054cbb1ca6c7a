"""A back end that could break its whole process is first tried in a child. The CPU's stands in for a GPU's."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from tests.support.models import describe
from workup_worker.engine import load_engine
from workup_worker.engine.backends import BACKENDS, BackendEntry

FAILING = """
import os
from workup_worker.engine.backends import BackendEntry

class Failing(BackendEntry):
    def build(self, model):
        {}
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
    monkeypatch.setitem(BACKENDS, "cpu", dataclasses.replace(BACKENDS["cpu"], trial_devices=("cpu",)))
    for slots in (1, 4):
        info = start(tiny_mistral, slots=slots)
        assert (info.backend, info.runner_note, children()) == ("cpu", None, 1)


@pytest.mark.parametrize(
    ("failure", "said", "kept"),
    [
        ("os.abort()", "its self-check crashed (Aborted)", False),
        ("assert False, 'libcuda.so cannot found!'", "libcuda.so cannot found", False),
        ("raise RuntimeError('CUDA error: CUDA-capable device(s) is/are busy or unavailable')", "busy", False),
        ("raise RuntimeError('CUDA error: an illegal memory access was encountered')", "illegal memory", True),
    ],
    ids=["crash", "no library", "busy", "kernel"],
)
def test_after_a_failure_the_worker_runs_another_way_and_remembers_only_a_kernels_fault(
    tiny_mistral, tmp_path, monkeypatch, children, failure, said, kept
):
    (tmp_path / "failing.py").write_text(FAILING.format(failure))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    sys.modules.pop("failing", None)
    from failing import Failing

    # The child then finds the weights ready.
    start(tiny_mistral)
    monkeypatch.setitem(BACKENDS, "cpu", Failing("cpu", "CpuBackend", 1, ("cpu",), trial_devices=("cpu",)))
    monkeypatch.setitem(BACKENDS, "torch", BackendEntry("torch", "TorchBackend", 1, ("cpu",), only_for_batches=True))
    with capture_logs() as logged:
        first = start(tiny_mistral, slots=4)
    assert (first.backend, first.slots, children()) == ("torch", 4, 1)
    assert first.runner_note.startswith("The cpu back end is not used: ") and said in first.runner_note
    assert [each["event"] for each in logged if "failing.py" in each.get("output", "")] == ["self_check_failed"]
    assert bool(list(Path("cache").glob("verdicts/*"))) == kept
    if kept:
        second = start(tiny_mistral, slots=1)
        assert (second.runner, children()) == ("plain", 1)
        assert "at an earlier start (`workup check-device` tries it again)" in second.runner_note
