import pytest

from tests.support.simulated import SimulatedSite, definition
from tests.support.site import Site


@pytest.fixture(scope="module")
def prepared_site(tmp_path_factory, tiny_mistral):
    with Site(tmp_path_factory.mktemp("auth"), tiny_mistral) as site:
        yield site.prepare()


@pytest.fixture
def simulate(prepared_site, monkeypatch):
    """Starts the API in this process with these settings, and no records. Its stage `a` always needs review."""
    return lambda **settings: SimulatedSite(prepared_site, monkeypatch, **settings).install(
        one=definition("ab", a='"always"')
    )
