"""Real parts for every test: a Redis, API and worker processes, and a tiny model."""

import json
import os
import re
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support.clinic import clinic_site, start
from tests.support.multimodal import build_tiny_vlm
from tests.support.postgres import Postgres, programs
from tests.support.shipped import ship
from tests.support.site import Site, format_2
from tests.support.tiny import build_tiny_mistral

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

OUR_VARIABLES = re.compile(r"WORKUP_(?!TEST_).*|.*MODEL_ID|.*_ADAPTER_ID|REDIS_URL|REMOTE_API_KEY|PORT")
for name in filter(OUR_VARIABLES.fullmatch, list(os.environ)):
    del os.environ[name]
# Two test processes share the cores, and OpenMP's threads would spin against each other.
os.environ["OMP_NUM_THREADS"] = "1"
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
    """Redis, a text key, an archive, an API and a worker with four slots, shared by all tests. Leave them in order."""
    folder = tmp_path_factory.mktemp("live")
    with Site(folder, tiny_mistral, **format_2(folder)) as site:
        site.db.check()
        site.start_api(forked=False)
        site.start_worker(WORKUP_SLOTS="4")
        yield site


@pytest.fixture
def site(tmp_path, tiny_mistral):
    """A Redis of the test's own. The test starts whatever else it needs."""
    with Site(tmp_path / "site", tiny_mistral) as site:
        yield site


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL's server")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def archived(request, tmp_path, tiny_mistral):
    """As `site`, with a text key and each kind of archive. Nothing drains until the test does, or starts an API."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with Site(tmp_path / "site", tiny_mistral, **format_2(tmp_path / "site", url)) as site:
        site.db.check()
        yield site


@pytest.fixture(scope="session")
def mistral_tokenizer(tiny_mistral):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(tiny_mistral)


@pytest.fixture(scope="session")
def roomy_mistral(tmp_path_factory, tiny_mistral):
    """The tiny model with a long context, so that a job can be made to outlast any test."""
    folder = shutil.copytree(tiny_mistral.parent, tmp_path_factory.mktemp("roomy") / "models")
    config = folder / tiny_mistral.name / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "max_position_embeddings": 65_536}))
    return config.parent


@pytest.fixture
def short_leases(tmp_path, roomy_mistral, tiny_mistral):
    """A site with an API, and a lease short enough to wait for."""
    environment = {"WORKUP_BASE_MODEL_ALIAS": str(tiny_mistral), "WORKUP_LEASE_SECONDS": "2"}
    with Site(tmp_path / "site", roomy_mistral, **environment) as site:
        site.start_api()
        yield site


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    """As `tiny_mistral`, for a model that sees."""
    return build_tiny_vlm(tmp_path_factory.mktemp("vlm"))


@pytest.fixture(scope="session")
def _shipped(tmp_path_factory, tiny_mistral):
    with Site(tmp_path_factory.mktemp("shipped"), tiny_mistral) as site:
        ship(site, tiny_mistral)
        yield site


@pytest.fixture
def shipped(_shipped):
    """A shared site with the releases `initial`, `one`, `two` and `broken`. Each test finds `one` the default."""
    _shipped.http.post("/v1/releases/one/use").raise_for_status()
    return _shipped


@pytest.fixture(scope="session")
def clinic(tmp_path_factory, tiny_mistral):
    """A shared site whose history waits for a reviewer. It has a client for each of its keys."""
    with clinic_site(tmp_path_factory.mktemp("clinic"), tiny_mistral) as site:
        yield start(site)
