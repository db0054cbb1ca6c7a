"""CI runs few of the benchmarks, so this at least notices when a rename leaves one unable to start."""

import importlib

import pytest

from benchmarks import batch
from tests.support import ROOT

MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts)
    for file in sorted((ROOT / "benchmarks").rglob("*.py"))
    # These two start work when they are imported.
    if file.name not in ("__main__.py", "bare.py")
]


@pytest.mark.parametrize("name", MODULES)
def test_a_benchmark_imports(name):
    assert importlib.import_module(name).__doc__


def test_the_batch_benchmark_finishes_on_its_stand_in_server(capsys):
    batch.measure(rows=3, url=None, backlog=8)
    assert "3 rows: peak" in capsys.readouterr().out
