"""Flask and Celery with nothing added, for `benchmarks.delivery` to measure against."""

import os

from celery import Celery, chain
from flask import Flask, request

queue = Celery("bare", broker=os.environ["REDIS_URL"])
queue.conf.update(task_acks_late=True, worker_prefetch_multiplier=1, task_default_queue="bare")
web = Flask("bare")


@queue.task(name="empty")
def empty(*_):
    pass


@web.post("/v1/jobs")
def submit_job():
    return {"id": queue.send_task("empty", [request.get_json()]).id}, 202


@web.post("/v1/workups")
def submit_chain():
    return {"id": chain(empty.si() for _ in range(4))().id}, 202
