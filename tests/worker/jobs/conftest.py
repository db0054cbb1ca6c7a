import pytest


@pytest.fixture
def site(api_site):
    return api_site
