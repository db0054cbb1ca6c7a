"""Makes the test's process a canvas program: it has Redis, the API and a key, and no database or text key."""

from contextlib import contextmanager

import pytest
from celery import Celery, current_app

from workup import canvas


def program_environment(site, key=""):
    unset = dict.fromkeys(("WORKUP_TEXT_KEY_FILE", "WORKUP_LEDGER_KEY_FILE", "WORKUP_DATABASE_URL"), "")
    ours = {"REDIS_URL": site.environment["REDIS_URL"], "WORKUP_URL": site.url, "WORKUP_API_KEY": key}
    return {**unset, **ours, "WORKUP_DATA_DIR": str(site.folder / "elsewhere")}


@contextmanager
def as_program(site, key=""):
    """Makes this process a canvas program, and yields the environment for the program's other processes."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (environment := program_environment(site, key)).items():
            patch.setenv(name, value)
        canvas._broker.cache_clear()
        earlier = current_app.Task.app
        with Celery(broker=canvas.redis_url(), backend=canvas.redis_url()) as app:
            try:
                yield environment
            finally:
                app.backend.result_consumer.stop()
                earlier.set_current()
                canvas._broker.cache_clear()
