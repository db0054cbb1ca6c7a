"""Slow clients hold up nobody, and a request that is slow to arrive is ended."""

import http.client
import json
import select
import socket
import time
from contextlib import ExitStack

import httpx
import pytest

from tests.support.site import wait_until

KEYS = "a:first b:second"
POST = "POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
LONG_BODY = "Content-Length: 9999\r\n\r\n{"
STARTS = {
    "nothing": "",
    "request line": "POST /v1/jo",
    "headers": POST.format(path="/v1/jobs", key="first") + "X-Slow: ",
    "body": POST.format(path="/v1/jobs", key="first") + LONG_BODY,
    "chunks": POST.format(path="/v1/jobs", key="first") + "Transfer-Encoding: chunked\r\n\r\nffff\r\n{",
    "openai body": POST.format(path="/v1/chat/completions", key="first") + LONG_BODY,
    "refused body": POST.format(path="/v1/jobs", key="wrong") + LONG_BODY,
    # Its connection is closed after the answer, and the client keeps its own end open.
    "refused long body": POST.format(path="/v1/jobs", key="wrong") + "Content-Length: 999999\r\n\r\n{",
}


@pytest.fixture
def start_request(site):
    """Opens a connection and sends the start of a request."""
    with ExitStack() as connections:

        def send(start):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", site.port), timeout=60))
            connection.sendall(start.encode())
            return connection

        yield send


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.headers["Connection"], json.loads(response.read())


def readable(connection, milliseconds=0):
    (poll := select.poll()).register(connection, select.POLLIN)
    return bool(poll.poll(milliseconds))


@pytest.mark.parametrize("kinds", [("nothing", "headers"), ("body", "refused body", "refused long body")])
def test_others_are_served_while_144_slow_uploads_of_each_kind_are_open(site, start_request, kinds):
    site.start_api(WORKUP_API_KEYS=KEYS, WORKUP_UPLOAD_TIMEOUT_SECONDS="3600")
    slow = {kind: [start_request(STARTS[kind]) for _ in range(144)] for kind in kinds}
    assert httpx.get(f"{site.url}/health", timeout=20, trust_env=False).json()["status"]
    site.http.headers["Authorization"] = "Bearer second"
    site.submit(prompt="x")
    for kind, connections in slow.items():
        if kind.startswith("refused"):
            assert {read_response(each)[0] for each in connections} <= {401, 429}
        else:
            assert not any(map(readable, connections))


def test_a_request_that_keeps_trickling_is_ended_at_its_deadline(site, start_request):
    site.start_api(WORKUP_API_KEYS=KEYS, WORKUP_UPLOAD_TIMEOUT_SECONDS="0.5")
    slow = {kind: start_request(STARTS[kind]) for kind in ("request line", "headers", "body", "chunks", "openai body")}
    refused = start_request(STARTS["refused body"])
    assert read_response(refused)[0] == 401
    wait_until(lambda: not [each.send(b"x") for each in [*slow.values(), refused] if not readable(each)], seconds=20)
    for kind, connection in slow.items():
        status, ending, problem = read_response(connection)
        assert (status, ending, problem.get("error", problem)["code"]) == (408, "close", "upload_timeout"), kind
        assert "WORKUP_UPLOAD_TIMEOUT_SECONDS" in str(problem) and connection.recv(1) == b""
    assert refused.recv(100) == b"", "a second answer to one request"
    assert {json.loads(line)["level"] for line in site.api.log.read_text().splitlines()} <= {"info", "warning"}


def test_the_deadline_ends_no_long_poll_stream_idle_connection_or_slow_download(site, start_request):
    site.start_api(WORKUP_UPLOAD_TIMEOUT_SECONDS="0.5")
    job = site.submit(prompt="x")
    get = "GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n".format
    poll, stream = (
        start_request(get(f"/v1/jobs/{job['id']}?wait=60")),
        start_request(get(f"/v1/jobs/{job['id']}/events")),
    )
    idle, unused = start_request(get("/v1/overview")), start_request("")
    assert read_response(idle)[:2] == (200, "keep-alive")
    # More than the sockets' buffers hold, so the API is still writing.
    download = start_request(get("/openapi.json") * 150)
    wait_until(lambda: readable(download))

    assert read_response(start_request("GET /hea"))[0] == 408

    for connection in (idle, unused):
        connection.sendall(b"GET /v1/overview HTTP/1.1\r\n")
        assert not readable(connection, 20)
        connection.sendall(b"Host: localhost\r\n\r\n")
        assert read_response(connection)[0] == 200
    site.http.post(f"/v1/jobs/{job['id']}/cancel")
    assert read_response(poll)[2]["status"] == "cancelled"
    assert b"event: end\n" in stream.makefile("rb")
    download.shutdown(socket.SHUT_WR)
    assert download.makefile("rb").read().count(site.http.get("/openapi.json").content) == 150


def test_a_large_upload_extends_its_deadline_as_it_arrives(site):
    def slowly():
        yield b'{"prompt": "cough"' + b" " * 1_000_000
        time.sleep(0.5)
        yield b"}"

    site.start_api(WORKUP_UPLOAD_TIMEOUT_SECONDS="0.25")
    assert site.http.post("/v1/jobs", content=slowly()).status_code == 202
