"""Gunicorn's threaded worker, with a deadline for each request to arrive, and a main loop that waits for no client.

A slow client holds its own thread and nothing else. Answers have no deadline, however long or slowly read.
"""

import select
import socket
import time
from contextlib import suppress
from typing import Any

import structlog
from gunicorn import util
from gunicorn.http import RequestParser
from gunicorn.workers.gthread import TConn, ThreadWorker

from workup.errors import WorkupError
from workup.system import Settings
from workup_api.http.errors import Problem

log = structlog.get_logger()

# Media take long to send, so each this many bytes that arrive earn a second more.
_BYTES_A_SECOND = 100_000


class UploadTimeout(WorkupError):
    """No OSError, which Werkzeug would take for a client that has gone."""

    def __init__(self, seconds: float) -> None:
        message = (
            f"The request took over {seconds:g} s to arrive. Send it again, or raise WORKUP_UPLOAD_TIMEOUT_SECONDS."
        )
        super().__init__("upload_timeout", message)


class _Intake:
    """A connection's parser, and the socket as that parser reads it."""

    def __init__(self, conn: TConn, settings: Settings) -> None:
        self._socket: socket.socket = conn.sock
        self._seconds, self._most_bytes = settings.upload_timeout_seconds, 2 * settings.max_media_bytes
        self.parser = RequestParser(conn.cfg, self, conn.client)
        self.next_request()

    def next_request(self) -> None:
        self._deadline: float | None = None
        self._received = 0

    def recv(self, size: int) -> bytes:
        """The clock starts at a request's first read. What has already arrived is never late."""
        self._deadline = self._deadline or time.monotonic() + self._seconds
        readable = select.poll()
        readable.register(self._socket, select.POLLIN)
        earned = min(self._received, self._most_bytes) / _BYTES_A_SECOND
        if readable.poll(max(0, self._deadline + earned - time.monotonic()) * 1000):
            self._received += len(data := self._socket.recv(size))
            return data
        log.warning("upload_timeout")
        if self.parser.mesg:
            self.parser.mesg.force_close()
        raise UploadTimeout(self._seconds)


class DeadlineWorker(ThreadWorker):
    """Its application has the `settings`."""

    def handle(self, conn: TConn) -> Any:
        """One request, on a thread of the pool. The result is false if the connection is to be closed."""
        if conn.parser is None:
            conn.intake = _Intake(conn, self.app.settings)
            conn.parser = conn.intake.parser
        conn.intake.next_request()
        if not (kept := super().handle(conn)):
            # This waits up to 2 s for the client to close too. Gunicorn would do that in the loop that accepts.
            util.close_graceful(conn.sock)
        return kept

    def finish_request(self, conn: TConn, handled: Any) -> None:
        if conn.sock.fileno() < 0:
            self.nr_conns -= 1
        else:
            super().finish_request(conn, handled)

    def handle_error(self, request: Any, client: socket.socket, address: Any, error: BaseException) -> None:
        """Only late headers are answered here. The app answers a late body, or has answered without reading it."""
        if not isinstance(error, UploadTimeout):
            super().handle_error(request, client, address, error)
        elif request is None:
            body = Problem(detail=error.message, code=error.code).model_dump_json()
            head = f"Connection: close\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            with suppress(OSError):
                util.write_nonblock(client, f"HTTP/1.1 408 Request Timeout\r\n{head}\r\n\r\n{body}".encode())
