"""Runs a worker: registers it, loads the model, and only then consumes messages."""

import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable

import structlog
from celery import signals
from celery.exceptions import SecurityWarning

from workup.broker import Broker, messages
from workup.broker.dispatch import Dispatcher
from workup.broker.reconciler import Reconciler
from workup.db import Database
from workup.db.location import require_persistent_database
from workup.errors import SetupError
from workup.maintenance import background, startup
from workup.maintenance.presence import ProcessPresence
from workup.stages import EXAMPLE_MODEL, EXAMPLE_NOTICE, StageConfig, initial_manifest, load_stage_config
from workup.system import Settings
from workup.system.logs import configure_logging
from workup_worker.engine import Generator, load_generator
from workup_worker.jobs.consumer import BatchingConsumer
from workup_worker.jobs.executor import Executor
from workup_worker.jobs.heartbeat import Heartbeat
from workup_worker.jobs.release_loader import ReleaseLoader
from workup_worker.jobs.release_watcher import ReleaseWatcher
from workup_worker.jobs.tasks import make_worker_app

log = structlog.get_logger()


def run_worker(settings: Settings, on_loaded: Callable[[], None]) -> int:
    """Returns the exit status. Raises `SetupError` if it cannot start."""
    configure_logging(settings.log_format, settings.log_level)
    stage_config = load_stage_config(settings)
    if stage_config.example and not settings.example:
        raise SetupError(
            "No model is set. Set BASE_MODEL_ID and your adapters, or pass --example for the demonstration."
        )
    if stage_config.example:
        log.warning("example_model", model=EXAMPLE_MODEL, notice=EXAMPLE_NOTICE)
    require_persistent_database(settings)
    db, broker = startup.connect(settings)
    startup.prepare(db, broker)
    messages.check_permissions(broker)
    name = f"workup-{os.getpid()}@{socket.gethostname()}"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    Reconciler(db, broker).start()
    generator = None

    def clear_caches() -> None:
        if generator:
            generator.clear_caches()
            log.info("caches_emptied")

    presence = ProcessPresence(db, clear_caches)
    threading.Thread(
        target=background.run_every_second, args=(presence.heartbeat,), name="presence", daemon=True
    ).start()
    with Heartbeat(db, initial_manifest(name, settings, stage_config)) as heartbeat:
        generator = _load_model(settings, stage_config, heartbeat)
        loader = ReleaseLoader(db, generator, stage_config, name)
        on_loaded()
        ReleaseWatcher(db, loader).start()
        return _consume(db, broker, Executor(db, broker, generator, loader), heartbeat, generator)


def _load_model(settings: Settings, stage_config: StageConfig, heartbeat: Heartbeat) -> Generator:
    try:
        generator = load_generator(settings, stage_config)
    except Exception as error:
        # No job has been read yet, so the library's own words hold no patient text.
        cause = error.message if isinstance(error, SetupError) else f"The model failed to load: {error!r}"
        heartbeat.update(status="load_failed", load_error=cause)
        raise SetupError(cause) from None
    info = generator.info
    how = {"device": info.device, "runner": info.runner, "backend": info.backend, "note": info.runner_note}
    log.info("model_loaded", model=info.base_model_id, **({"vllm": info.vllm_version} if info.vllm_version else how))
    for warning in info.warnings:
        log.warning("model_warning", note=warning)
    return generator


def _consume(db: Database, broker: Broker, executor: Executor, heartbeat: Heartbeat, generator: Generator) -> int:
    dispatcher = Dispatcher(db, broker)

    def announce(problem: str | None) -> None:
        worker.consumer.paused = bool(problem)
        if problem:
            # A worker without an engine has no slots, so no job is dispatched for it.
            heartbeat.update(status="not_loaded", engine=None, load_error=problem)
            log.warning("worker_paused", cause=problem)
        else:
            heartbeat.update(status="ready", engine=generator.info, load_error=None)
            dispatcher.dispatch()
            log.info("worker_ready", worker=heartbeat.manifest.name, slots=generator.info.slots)

    def ready(**_: object) -> None:
        announce(None)
        generator.watch(announce)

    signals.worker_ready.connect(ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: executor.begin_shutdown(), weak=False)
    # Connecting any receiver to this signal stops Celery from reconfiguring logging.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Celery warns about running as root because of pickle, which this app never accepts.
    warnings.simplefilter("ignore", SecurityWarning)
    worker = make_worker_app(db, broker, executor, dispatcher, heartbeat.manifest).Worker(
        hostname=heartbeat.manifest.name,
        queues=[messages.QUEUE],
        # The solo pool sends no heartbeat during a task, and prefork cannot share one copy of the model.
        pool_cls="threads",
        concurrency=generator.info.slots,
        task_events=True,
        consumer_cls=BatchingConsumer,
        without_gossip=True,
        without_mingle=True,
        redirect_stdouts=False,
        quiet=True,
    )
    worker.start()
    return int(worker.exitcode or 0)
