import pytest

from tests.support.site import Site


@pytest.fixture
def site(tmp_path, long_context_mistral, tiny_mistral):
    """A site with a running API, whose model's context is long enough for a job to outlast any test."""
    with Site(tmp_path / "site", long_context_mistral, WORKUP_BASE_MODEL_ALIAS=str(tiny_mistral)) as site:
        site.start_api()
        yield site
