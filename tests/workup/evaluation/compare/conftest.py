import pytest

from tests.support.shipped import ADMIN
from workup import Client


@pytest.fixture
def client(shipped):
    with Client(shipped.url, ADMIN) as client:
        yield client


@pytest.fixture
def workup(shipped, offline, monkeypatch):
    """The command, on the server that has releases."""
    monkeypatch.setenv("WORKUP_URL", shipped.url)
    monkeypatch.setenv("WORKUP_API_KEY", ADMIN)
    return offline
