"""What a borrowed GPU machine runs: `python -m benchmarks.gpu`, rehearsed on its tiny shape, and `pytest -m cuda`."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.cuda
WITHOUT_SERVICES = """
import runpy, sys
absent = "av bitsandbytes celery cryptography flask httpx numba pi_heif pypdfium2 redis sqlalchemy"
sys.modules.update(dict.fromkeys(absent.split()))
import tests.support.interpreter
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def test_the_kernel_and_model_tests_need_no_more_than_the_benchmark(tmp_path):
    options = [
        "-m",
        "cuda",
        "-k",
        "test_families and gemma2",
        "-p",
        "no:schemathesis",
        "--basetemp",
        tmp_path / "inner",
    ]
    command = [sys.executable, "-c", WITHOUT_SERVICES, "pytest", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and " 1 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
def test_every_part_runs_without_redis_celery_or_bitsandbytes(tmp_path):
    command = [sys.executable, "-c", WITHOUT_SERVICES, "benchmarks.gpu", "--tiny", "--out", tmp_path / "results.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results) == 10 and not any("unfinished" in part for part in results.values())
    assert results["logits"]["self-check"]["invariant"] and results["jobs"]["2 jobs, sampled JSON"]["tokens"] == 6
    assert results["same-bytes"]["the same at 2 slots, with drafts, in reverse"] == 2
