"""Runs the app under gunicorn."""

import logging
import os
import sys
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.config import Config
from gunicorn.glogging import Logger
from gunicorn.http.message import Request

from workup.errors import SetupError
from workup.store import Database
from workup.system import Settings, check_port, is_loopback, join_address
from workup.system.logs import configure_logging
from workup_api.app import create_app
from workup_api.auth import read_keys
from workup_api.services import Service

# Threads that no waiting client may take, so that long-polls cannot starve submissions.
_WORKING_THREADS = 16
# The most of an unread body that gunicorn reads, to keep its connection.
_DRAINED_BYTES = 65_536


class _Log(Logger):
    """Sends gunicorn's lines to our log. Those of a process that serves may quote a request, so their words go."""

    def setup(self, cfg: Config) -> None:
        super().setup(cfg)
        self._arbiter = os.getpid()
        self.error_log.handlers, self.error_log.propagate = [], True
        self.error_log.filters = [self._without_text]

    def _without_text(self, record: logging.LogRecord) -> bool:
        if os.getpid() != self._arbiter:
            event = "http_refused" if record.levelno == logging.WARNING else "http_failed"
            record.msg, record.args, record.exc_info = event, (), sys.exc_info()
        return True


def _close_after_a_long_body(worker: Any, request: Request) -> None:
    """Gunicorn drops a connection on which much of a refused body is unread, but only after it has said keep-alive."""
    headers = dict(request.headers)
    if "TRANSFER-ENCODING" in headers or int(headers.get("CONTENT-LENGTH", 0)) >= _DRAINED_BYTES:
        request.force_close()


class _Gunicorn(BaseApplication):
    def __init__(self, settings: Settings, **options: Any) -> None:
        self._settings = settings
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return create_app(self._settings)


def serve(settings: Settings, host: str, port: int) -> None:
    """Mistakes in the settings are raised here, before gunicorn would bury them in a worker's traceback."""
    configure_logging(settings.log_format, settings.log_level)
    if not (read_keys(settings) or is_loopback(host) or settings.allow_network_without_key):
        raise SetupError(
            f"With no key the API serves loopback only, not {host}. Set REMOTE_API_KEY or WORKUP_API_KEYS, "
            "or WORKUP_ALLOW_NETWORK_WITHOUT_KEY=1 to let anyone on the network read every job."
        )
    check_port(host, port)
    Service(Database(settings).check())
    _Gunicorn(
        settings,
        bind=join_address(host, port),
        workers=settings.api_processes,
        worker_class="gthread",
        threads=settings.max_waiting_clients + _WORKING_THREADS,
        worker_connections=settings.max_waiting_clients + 1_000,
        keepalive=30,
        # Whoever is cut off while waiting asks again: the job is safe in Redis.
        graceful_timeout=2,
        control_socket_disable=True,
        loglevel="warning",
        logger_class=_Log,
        pre_request=_close_after_a_long_body,
    ).run()
