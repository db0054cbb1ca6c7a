"""Celery's side of a job: the app, the task names, and messages that hold only ids."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery, chain
from celery.canvas import Signature
from kombu.exceptions import OperationalError
from kombu.transport.redis import Channel

from workup.store import FRONT, RANKS, TIMEOUT_SECONDS, Database, JobRecord, Unavailable, queries

QUEUE = "workup"
TASK_PREFIX = "workup.stage."
# Celery discards a task that the worker does not know. This one takes any job, and can fail it by name.
ANY_STAGE = "workup.any_stage"
RESENT_HEADER = "workup_resent"
LISTS = [f"{QUEUE}{Channel.sep}{rank}" if rank else QUEUE for rank in (FRONT, *RANKS.values())]
SendError = (OperationalError, Unavailable, OSError)

_JOB_IN_MESSAGE = re.compile(r"'job': '([0-9a-f-]{36})'")


def celery_url(redis_url: str) -> str:
    """Celery checks no certificate unless it is told to. redis-py does, and so must both."""
    parts = urlsplit(redis_url)
    if parts.scheme != "rediss":
        return redis_url
    return parts._replace(query=urlencode({"ssl_cert_reqs": "required", **dict(parse_qsl(parts.query))})).geturl()


def make_app(redis_url: str, results: bool) -> Celery:
    """Only a canvas reads Celery's results, so only the worker needs the backend."""
    url = celery_url(redis_url)
    timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    app = Celery("workup", broker=url, backend=url if results else None, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        result_accept_content=["json"],
        # A message that is not sent is the reconciler's to send, so nobody waits on a Redis that is away.
        task_publish_retry=False,
        broker_transport_options={**timeouts, "socket_keepalive": True, **({} if results else {"max_retries": 0})},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        redis_socket_timeout=TIMEOUT_SECONDS,
        redis_socket_connect_timeout=TIMEOUT_SECONDS,
    )
    return app


def signature(job_id: str, stage: str, rank: int, app: Celery | None = None, **options: Any) -> Signature:
    options = {"queue": QUEUE, "priority": rank, "task_id": job_id, **options}
    return Signature(TASK_PREFIX + stage, kwargs={"job": job_id}, options=options, app=app)


def jobs_in(messages: list[str]) -> set[str]:
    """The jobs that these raw broker messages would deliver."""
    return {found[1] for message in messages if (found := _JOB_IN_MESSAGE.search(message))}


class Sender:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._app = make_app(db.url, results=False)

    def send(self, stages: Sequence[tuple[str, str]], rank: int) -> None:
        """Takes each job's id and stage. Several go as one Celery chain."""
        steps = self._steps(stages, rank)
        if len(steps) > 1:
            chain(*steps, app=self._app).apply_async()
        else:
            self._app.send_task(steps[0].task, kwargs=steps[0].kwargs, **steps[0].options)

    def send_again(self, record: JobRecord, stage_known: bool = True) -> None:
        """To the front of the queue, with the rest of its chain or canvas."""
        if record.message:
            message = record.message
        else:
            rest = self._steps([(job.id, job.stage) for job in queries.successors(self._db, record)], record.rank)
            message = {"task_id": record.id, "ignore_result": True, "chain": rest[::-1] or None}
        self._app.send_task(
            TASK_PREFIX + record.stage if stage_known else ANY_STAGE,
            kwargs={"job": record.id},
            **{**message, "queue": QUEUE, "priority": FRONT, "headers": {RESENT_HEADER: True}},
        )

    def _steps(self, stages: Sequence[tuple[str, str]], rank: int) -> list[Signature]:
        return [signature(*each, rank, self._app, ignore_result=True).set(immutable=True) for each in stages]
