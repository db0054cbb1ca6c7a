import pytest

from tests.support.played import Played, definition
from tests.support.site import Site


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, tiny_mistral):
    with Site(tmp_path_factory.mktemp("auth"), tiny_mistral) as site:
        yield site.prepare()


@pytest.fixture
def play(prepared, monkeypatch):
    """Starts the API in this process with these settings, and no records. Its stage `a` always needs review."""
    return lambda **settings: Played(prepared, monkeypatch, **settings).install(one=definition("ab", a='"always"'))
