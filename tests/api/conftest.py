import pytest


@pytest.fixture
def idle(site):
    """An API with no worker, so that what is submitted stays queued."""
    site.start_api()
    return site
