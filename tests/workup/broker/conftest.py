import pytest


@pytest.fixture
def site(short_leases):
    return short_leases
