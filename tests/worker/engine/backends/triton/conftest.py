import pytest

import tests.support.interpreter  # noqa: F401
from tests.worker.engine.backends.triton import guards


@pytest.fixture
def guarded():
    with guards.guarded():
        yield
