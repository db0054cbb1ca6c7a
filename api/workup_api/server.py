"""Runs the app under gunicorn."""

from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication

from workup.errors import SetupError
from workup.store import Database
from workup.system import Settings, check_port, is_loopback, join_address
from workup.system.logs import configure_logging
from workup_api.app import create_app
from workup_api.auth import read_keys
from workup_api.services import Service

# Threads that no waiting client may take, so that long-polls cannot starve submissions.
_WORKING_THREADS = 16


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
    ).run()
