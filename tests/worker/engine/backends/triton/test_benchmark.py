"""`python -m benchmarks.gpu`, rehearsed on its tiny shape."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.cuda
WITHOUT_SERVICES = """
import runpy, sys
sys.modules.update(dict.fromkeys("av bitsandbytes celery cryptography httpx numba pi_heif pypdfium2 redis".split()))
import tests.support.interpreter
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def test_every_part_runs_without_redis_celery_or_bitsandbytes(tmp_path):
    command = [sys.executable, "-c", WITHOUT_SERVICES, "--tiny", "--out", tmp_path / "results.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results) == 9 and not any("unfinished" in part for part in results.values())
    assert results["logits"]["self-check"]["invariant"] and results["jobs"]["2 jobs, sampled JSON"]["tokens"] == 6
    assert results["same-bytes"]["the same at 2 slots, with drafts, in reverse"] == 2
