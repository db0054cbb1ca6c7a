import pytest

from tests.support.models import BACKENDS, load, sibling_adapters


@pytest.fixture(scope="session", params=BACKENDS)
def loaded(request, tiny_mistral):
    return load(tiny_mistral, sibling_adapters(tiny_mistral), request.param)


@pytest.fixture
def runner(loaded):
    """The tiny Mistral with its four adapters, on each backend, with a cold cache."""
    loaded.pages.clear()
    # An earlier test may have marked some sequence ids as private, which stops them from sharing prefixes.
    loaded.clear_caches(set())
    return loaded
