import pytest

from tests.doors.clients import client_of


@pytest.fixture(scope="session")
def client(live):
    with client_of(live) as client:
        yield client
