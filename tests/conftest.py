"""Real parts for every test: a Redis, API and worker processes, and a tiny model."""

import os
import re
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support.site import Site
from tests.tiny import build_tiny_mistral

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

OUR_VARIABLES = re.compile(r"WORKUP_.*|.*MODEL_ID|.*_ADAPTER_ID|REDIS_URL|REMOTE_API_KEY|PORT")
for name in filter(OUR_VARIABLES.fullmatch, list(os.environ)):
    del os.environ[name]
# Triton reads this when it is imported.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """No test reads the developer's .env, or writes to their data folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))


@pytest.fixture(scope="session")
def tiny_mistral(tmp_path_factory):
    """The base's folder. Its adapters are beside it."""
    return build_tiny_mistral(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def live(tmp_path_factory, tiny_mistral):
    """Redis, an API and a worker with four slots, shared by all tests. Leave its processes and its queue in order."""
    with Site(tmp_path_factory.mktemp("live"), tiny_mistral) as site:
        site.start_api()
        site.start_worker(WORKUP_SLOTS="4")
        yield site


@pytest.fixture
def site(tmp_path, tiny_mistral):
    """A Redis of the test's own. The test starts whatever else it needs."""
    with Site(tmp_path / "site", tiny_mistral) as site:
        yield site
