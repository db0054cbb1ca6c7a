"""What every test has: a clean environment and a tiny model. `support/services.py` has the servers and processes."""

import gc
import importlib.util
import json
import os
import re
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support import ROOT
from tests.support.tiny import build_tiny_mistral

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

OUR_VARIABLES = re.compile(r"WORKUP_(?!TEST_).*|.*MODEL_ID|.*_ADAPTER_ID|REDIS_URL|DATABASE_URL|REMOTE_API_KEY|PORT")
for name in filter(OUR_VARIABLES.fullmatch, list(os.environ)):
    del os.environ[name]
# Two test processes share the cores, and OpenMP's threads would spin against each other.
os.environ["OMP_NUM_THREADS"] = "1"
# TRL would report each run to the Hub.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Triton reads this when it is imported.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"

# A GPU machine may have only the libraries that the GPU benchmark needs.
HAS_SERVICES = all(map(importlib.util.find_spec, ("bitsandbytes", "celery")))
KERNEL_TESTS = ROOT / "tests/worker/engine/backends/triton"
pytest_plugins = ["tests.support.services"] * HAS_SERVICES


def pytest_configure(config):
    """On such a machine, `-m cuda` runs the tests of the kernels and of a whole model."""
    if not HAS_SERVICES and config.option.markexpr == "cuda" and config.args_source is config.ArgsSource.TESTPATHS:
        config.args, config.option.ignore = [str(KERNEL_TESTS)], [str(KERNEL_TESTS / "test_workup.py")]


def pytest_itemcollected(item):
    """Every fixture that starts a Redis, an API or a worker depends on one of these."""
    if {"tiny_mistral", "tiny_vlm", "postgres"} & set(item.fixturenames):
        item.add_marker("integration")


@pytest.fixture(scope="module", autouse=True)
def freeze_gc():
    """Loading a model or an adapter ends with a garbage collection, which would walk all of torch's objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """No test reads the developer's .env, or writes to their data folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))


@pytest.fixture(scope="session")
def tiny_mistral(tmp_path_factory):
    """The base model's folder. Its adapters are beside it."""
    return build_tiny_mistral(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def mistral_tokenizer(tiny_mistral):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(tiny_mistral)


@pytest.fixture(scope="session")
def long_context_mistral(tmp_path_factory, tiny_mistral):
    """The tiny model with a long context, so that a job can be made to outlast any test."""
    folder = shutil.copytree(tiny_mistral.parent, tmp_path_factory.mktemp("roomy") / "models")
    config = folder / tiny_mistral.name / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "max_position_embeddings": 65_536}))
    return config.parent
