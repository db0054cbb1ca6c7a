"""What gunicorn itself says, to the log and on the wire."""

import json
import socket

import pytest


@pytest.mark.parametrize(
    "head",
    [
        "GET /v1/jobs?group=Jane Secretname HTTP/1.1",
        "GET /v1/jobs?group=Secretname",
        "Secretname /v1/jobs HTTP/1.1",
        "GET /v1/jobs HTTP/1.1\r\nJane Secretname: 1",
    ],
)
def test_a_malformed_request_is_logged_without_its_words(live, head):
    before = len(live.api.log.read_text())
    with socket.create_connection(("127.0.0.1", live.port)) as connection:
        connection.sendall(f"{head}\r\nHost: localhost\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 400")
    logged = live.api.log.read_text()[before:]
    assert "secretname" not in logged.lower()
    assert "http_refused" in [json.loads(line)["event"] for line in logged.splitlines()]


@pytest.mark.parametrize(
    ("path", "size", "status", "connection"),
    [("/v1/jobs", 2_100_000, 413, "close"), ("/absent", 100_000, 404, "close"), ("/absent", 1_000, 404, "keep-alive")],
)
def test_a_connection_that_will_be_dropped_says_close(live, path, size, status, connection):
    response = live.http.post(path, content=b" " * size)
    assert (response.status_code, response.headers["Connection"]) == (status, connection)
