import pytest

from tests.engine.backends.triton import guards


@pytest.fixture
def guarded():
    with guards.guarded():
        yield
