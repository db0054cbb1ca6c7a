import pytest

from tests.support.vllm import FakeVllmServer, Replies, build_tiny_llama, connect


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    return build_tiny_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def replies():
    yield (replies := Replies())
    replies.save()


@pytest.fixture
def vllm(replies):
    yield (fake_server := FakeVllmServer(replies))
    fake_server.stop()
    missing, replies.missing = replies.missing, []
    assert not missing, "These requests are not in the recording. tests/support/vllm.py says how to make it again."


@pytest.fixture
def generator(tiny_llama, vllm):
    return connect(tiny_llama, vllm.url)
