import pytest

from tests.support.release_site import ADMIN
from workup import Client


@pytest.fixture
def client(release_site):
    with Client(release_site.url, ADMIN) as client:
        yield client


@pytest.fixture
def workup(release_site, offline, monkeypatch):
    """The command, on the server that has releases."""
    monkeypatch.setenv("WORKUP_URL", release_site.url)
    monkeypatch.setenv("WORKUP_API_KEY", ADMIN)
    return offline
