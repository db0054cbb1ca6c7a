import pytest

from tests.support.models import BACKENDS, load, siblings


@pytest.fixture(scope="session", params=BACKENDS)
def loaded(request, tiny_mistral):
    return load(tiny_mistral, siblings(tiny_mistral), request.param)


@pytest.fixture
def runner(loaded):
    """The tiny Mistral with its four adapters, on each backend, with a cold cache."""
    loaded.pages.clear()
    return loaded
