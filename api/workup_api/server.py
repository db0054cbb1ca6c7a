"""Runs the app under gunicorn."""

import logging
import os
import resource
import sys
from contextlib import suppress
from typing import IO, Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.config import Config
from gunicorn.glogging import Logger
from gunicorn.http.message import Request

from workup.broker import messages
from workup.db.location import require_persistent_database
from workup.errors import SetupError
from workup.maintenance import startup
from workup.system import Settings, check_port, is_loopback, join_address, local_key
from workup.system.logs import configure_logging
from workup_api.app import create_app
from workup_api.http.connections import DeadlineWorker
from workup_api.services import Service
from workup_api.services.waiters import max_waiters

# Threads that long polls and streams may not use. A request holds a thread while it is being received, so slow uploads
# need many. A thread is started only when all the others are busy.
_REQUEST_THREADS = 1_000
_IDLE_CONNECTIONS = 1_000
# How much of an unread body gunicorn will read in order to keep the connection open.
_DRAINED_BYTES = 65_536


class _GunicornLogger(Logger):
    """Sends gunicorn's records to our log. A worker process's records may quote a request, so they lose their text."""

    def setup(self, cfg: Config) -> None:
        super().setup(cfg)
        self._arbiter = os.getpid()
        self.error_log.handlers, self.error_log.propagate = [], True
        self.error_log.filters = [self._redact]

    def _redact(self, record: logging.LogRecord) -> bool:
        if os.getpid() != self._arbiter:
            event = "http_refused" if record.levelno == logging.WARNING else "http_failed"
            record.msg, record.args, record.exc_info = event, (), sys.exc_info()
        return True


def _close_after_a_long_body(worker: Any, request: Request) -> None:
    """Close the connection explicitly. With a long unread body, gunicorn would promise keep-alive and then drop it."""
    headers = dict(request.headers)
    if "TRANSFER-ENCODING" in headers or int(headers.get("CONTENT-LENGTH", 0)) >= _DRAINED_BYTES:
        request.force_close()


class _Gunicorn(BaseApplication):
    def __init__(self, settings: Settings, **options: Any) -> None:
        self.settings = settings
        self._options = options
        self._announced: list[IO[bytes]] = []
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)
        if self.settings.uses_local_key:
            self.cfg.set("when_ready", self._announce)

    def _announce(self, arbiter: Arbiter) -> None:
        """Clients may send the local key to this port only once this server has bound it."""
        for listener in arbiter.LISTENERS:
            self._announced.append(local_key.announce_server(self.settings.data_dir, *listener.getsockname()[:2]))

    def load(self) -> Flask:
        return create_app(self.settings)


def _allow_open_files(count: int) -> None:
    """The usual soft limit of 1,024 would end a process that accepts more connections than that."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard == resource.RLIM_INFINITY else min(count, hard), hard)
            )


def _prepare_store(settings: Settings) -> None:
    db, broker = startup.connect(settings)
    # This finds mistakes in the settings before anything is stored.
    Service(db, broker)
    startup.prepare(db, broker)
    messages.check_permissions(broker)
    db.close()


def serve(settings: Settings, host: str, port: int) -> None:
    """Checks the settings first, because gunicorn would bury such an error in a worker's traceback."""
    configure_logging(settings.log_format, settings.log_level)
    if settings.auth == "off" and not (is_loopback(host) or settings.allow_network_without_key):
        raise SetupError(
            f"With WORKUP_AUTH=off the API serves loopback only, not {host}. Unset it, "
            "or set WORKUP_ALLOW_NETWORK_WITHOUT_KEY=1 to let anyone on the network read every job."
        )
    require_persistent_database(settings)
    check_port(host, port)
    _prepare_store(settings)
    if settings.uses_local_key:
        local_key.read_or_generate(settings.data_dir)
    threads = max_waiters(settings) + _REQUEST_THREADS
    # A busy thread has its client's socket, and may have one to Redis.
    _allow_open_files(2 * (threads + _IDLE_CONNECTIONS))
    _Gunicorn(
        settings,
        bind=join_address(host, port),
        workers=settings.api_processes,
        worker_class=DeadlineWorker,
        threads=threads,
        worker_connections=threads + _IDLE_CONNECTIONS,
        keepalive=30,
        # A waiting client that is disconnected can ask again, because its job is in the database.
        graceful_timeout=2,
        control_socket_disable=True,
        loglevel="warning",
        logger_class=_GunicornLogger,
        pre_request=_close_after_a_long_body,
    ).run()
