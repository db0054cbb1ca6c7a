import pytest

from tests.worker.engine.backends.triton import guards


@pytest.fixture
def guarded():
    with guards.guarded():
        yield
