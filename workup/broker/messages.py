"""Celery's side of a job: the app, the task names, and messages that hold only ids."""

import re
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from celery import Celery
from celery.canvas import Signature
from kombu.transport.redis import Channel
from redis.connection import parse_url

from workup.broker import transport
from workup.broker.connection import TIMEOUT_SECONDS, Broker
from workup.jobs import FRONT_RANK, RANKS
from workup.jobs.records import CHANGES_CHANNEL

QUEUE = "workup"
TASK_PREFIX = "workup.stage."
# This header marks a message that Workup built from the database.
RESENT_HEADER = "workup_resent"
# This header marks a canvas program's own message, and holds a token that is unique to that send.
DELIVERY_HEADER = "workup_delivery"
# The Redis lists behind the queue, by priority. Workup sends to the first, and a canvas program's own messages wait in
# the others.
QUEUE_KEYS = [f"{QUEUE}{Channel.sep}{rank}" if rank else QUEUE for rank in (FRONT_RANK, *RANKS.values())]
SendError = transport.SendError

_TLS_OPTIONS = ("ssl_cert_reqs", "ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_check_hostname")
_JOB_IN_MESSAGE = re.compile(r"'job': '([0-9a-f-]{36})'")


def celery_url(redis_url: str) -> str:
    """Converts a Redis URL to the form that Celery reads.

    Celery takes few of redis-py's options, and rejects others.
    """
    given = parse_url(redis_url)
    login = f"{quote(given.get('username', ''), safe='')}:{quote(given.get('password', ''), safe='')}@"
    login = login if login != ":@" else ""
    if "path" in given:
        return f"redis+socket://{login}{given['path']}?virtual_host={given.get('db', 0)}"
    parts = urlsplit(redis_url)
    tls = {name: value for name, value in parse_qsl(parts.query) if name in _TLS_OPTIONS}
    # Unlike redis-py, Celery does not check the server's certificate by default.
    query = urlencode({"ssl_cert_reqs": "required", **tls}) if parts.scheme == "rediss" else ""
    netloc = login + parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=netloc, path=f"/{given.get('db', 0)}", query=query).geturl()


def check_permissions(broker: Broker) -> None:
    """Raises `SetupError` unless this Redis user may use Workup's and Celery's keys, lists and channels."""
    with broker.as_setup_errors():
        broker.redis.exists("_kombu.binding", "unacked", "celery-task-meta-", *QUEUE_KEYS)
        broker.redis.llen(QUEUE)
        for channel in (CHANGES_CHANNEL, f"/{broker.db_number}.celery"):
            broker.redis.publish(channel, "")


def make_app(redis_url: str, results: bool) -> Celery:
    """Builds the Celery app. Only canvases read Celery's results, so the API rarely needs the result backend."""
    url = celery_url(redis_url)
    timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    app = Celery("workup", broker=url, backend=url if results else None, set_as_current=False)
    app.loader.override_backends = dict.fromkeys(("redis", "rediss"), "workup.broker.transport:Backend")
    app.conf.update(
        broker_transport="workup.broker.transport:Transport",
        accept_content=["json"],
        result_accept_content=["json"],
        # The reconciler retries a failed send, so no request has to wait for a Redis that is down.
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


def jobs_in(messages: list[bytes]) -> set[str]:
    """Returns the ids of the jobs that these raw broker messages would deliver."""
    return {found[1] for message in messages if (found := _JOB_IN_MESSAGE.search(message.decode(errors="replace")))}
