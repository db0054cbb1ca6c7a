import pytest

from tests.api.openai.clients import client_of


@pytest.fixture(scope="session")
def client(live):
    with client_of(live) as client:
        yield client
