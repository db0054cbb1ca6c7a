import socket

import pytest

from tests.support.proxy import intercepting_proxy, pass_through
from workup.client.connection import Connection


@pytest.fixture
def broken_proxy(monkeypatch):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        yield


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "0.0.0.0"])
def test_a_server_on_this_machine_is_called_through_no_proxy(live, broken_proxy, host):
    with intercepting_proxy(live.url, lambda _, response: pass_through(response)) as url:
        assert b"status" in Connection(url.replace("127.0.0.1", host), None, 0).call("GET", "/health")
