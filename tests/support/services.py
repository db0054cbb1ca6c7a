"""Fixtures that start real services: a Redis, databases, and API and worker processes."""

import os

import pytest

from tests.support.clinic import clinic_site, start_clinic
from tests.support.multimodal import build_tiny_vlm
from tests.support.postgres import Postgres, programs
from tests.support.release_site import add_test_releases
from tests.support.site import Site
from tests.support.visits import visit_site


@pytest.fixture(scope="session")
def live(tmp_path_factory, tiny_mistral):
    """Redis, SQLite, an API and a worker with four slots, shared by all tests. A test must leave them working."""
    folder = tmp_path_factory.mktemp("live")
    with Site(folder, tiny_mistral) as site:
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
def store(request, tmp_path, tiny_mistral):
    """Like `site`, on each kind of database, with its tables made."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
    with Site(tmp_path / "site", tiny_mistral, WORKUP_DATABASE_URL=url) as site:
        yield site.prepare()


@pytest.fixture
def api_site(tmp_path, long_context_mistral, tiny_mistral):
    """A site with a running API, whose model's context is long enough for a job to outlast any test."""
    with Site(tmp_path / "site", long_context_mistral, WORKUP_BASE_MODEL_ALIAS=str(tiny_mistral)) as site:
        site.start_api()
        yield site


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    """Like `tiny_mistral`, for a vision-language model."""
    return build_tiny_vlm(tmp_path_factory.mktemp("vlm"))


@pytest.fixture(scope="session")
def _release_site(tmp_path_factory, tiny_mistral):
    with Site(tmp_path_factory.mktemp("shipped"), tiny_mistral) as site:
        add_test_releases(site, tiny_mistral)
        yield site


@pytest.fixture
def release_site(_release_site):
    """A shared site with the releases `initial`, `one`, `two` and `broken`. Each test finds `one` the default."""
    _release_site.http.post("/v1/releases/one/use").raise_for_status()
    return _release_site


@pytest.fixture(scope="session")
def clinic(tmp_path_factory, tiny_mistral):
    """A shared site whose history waits for a reviewer. It has a client for each of its keys."""
    with clinic_site(tmp_path_factory.mktemp("clinic"), tiny_mistral) as site:
        yield start_clinic(site)


@pytest.fixture(scope="session")
def visits(tmp_path_factory, tiny_mistral):
    """A shared site with chains that interview, wait for findings and fan out."""
    with visit_site(tmp_path_factory.mktemp("visits"), tiny_mistral) as site:
        yield site
