"""Gunicorn's threaded worker, with a deadline for receiving each request and a main loop that never blocks.

A slow client occupies only its own thread. Responses have no deadline, however long they are or slowly they are read.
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

# Media take long to upload, so the deadline is extended by one second for each this many bytes received.
_BYTES_PER_EXTRA_SECOND = 100_000


class UploadTimeout(WorkupError):
    """This is not an OSError, because Werkzeug would treat that as a disconnected client."""

    def __init__(self, seconds: float) -> None:
        message = (
            f"The request took over {seconds:g} s to arrive. Send it again, or raise WORKUP_UPLOAD_TIMEOUT_SECONDS."
        )
        super().__init__("upload_timeout", message)


class _DeadlineReader:
    """Wraps a connection's socket for its parser, and enforces the upload deadline."""

    def __init__(self, conn: TConn, settings: Settings) -> None:
        self._socket: socket.socket = conn.sock
        self._seconds, self._max_bytes = settings.upload_timeout_seconds, 2 * settings.max_media_bytes
        self.parser = RequestParser(conn.cfg, self, conn.client)
        self.next_request()

    def next_request(self) -> None:
        self._deadline: float | None = None
        self._received = 0

    def recv(self, size: int) -> bytes:
        """The deadline counts from a request's first read. Data that has already arrived is always accepted."""
        self._deadline = self._deadline or time.monotonic() + self._seconds
        readable = select.poll()
        readable.register(self._socket, select.POLLIN)
        earned = min(self._received, self._max_bytes) / _BYTES_PER_EXTRA_SECOND
        if readable.poll(max(0, self._deadline + earned - time.monotonic()) * 1000):
            self._received += len(data := self._socket.recv(size))
            return data
        log.warning("upload_timeout")
        if self.parser.mesg:
            self.parser.mesg.force_close()
        raise UploadTimeout(self._seconds)


class DeadlineWorker(ThreadWorker):
    """The gunicorn application must have a `settings` attribute."""

    def handle(self, conn: TConn) -> Any:
        """Handles one request on a thread of the pool. Returns false if the connection should be closed."""
        if conn.parser is None:
            conn.reader = _DeadlineReader(conn, self.app.settings)
            conn.parser = conn.reader.parser
        conn.reader.next_request()
        if not (kept := super().handle(conn)):
            # This waits up to 2 s for the client to close too. Gunicorn would wait in its accept loop instead.
            util.close_graceful(conn.sock)
        return kept

    def finish_request(self, conn: TConn, handled: Any) -> None:
        if conn.sock.fileno() < 0:
            self.nr_conns -= 1
        else:
            super().finish_request(conn, handled)

    def handle_error(self, request: Any, client: socket.socket, address: Any, error: BaseException) -> None:
        """Handles a timeout in the headers. The app handles one in the body, or has responded without reading it."""
        if not isinstance(error, UploadTimeout):
            super().handle_error(request, client, address, error)
        elif request is None:
            body = Problem(detail=error.message, code=error.code).model_dump_json()
            head = f"Connection: close\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            with suppress(OSError):
                util.write_nonblock(client, f"HTTP/1.1 408 Request Timeout\r\n{head}\r\n\r\n{body}".encode())
