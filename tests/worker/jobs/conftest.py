import pytest

from tests.support.site import Site


@pytest.fixture
def site(tmp_path, roomy_mistral, tiny_mistral):
    """A site with a running API, whose model's context is long enough for a job to outlast any test."""
    with Site(tmp_path / "site", roomy_mistral, WORKUP_BASE_MODEL_ALIAS=str(tiny_mistral)) as site:
        site.start_api()
        yield site
