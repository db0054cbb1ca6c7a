"""A user's own Celery program, as docs/guides/canvas.md shows one."""

import json

from celery import Celery

from workup import canvas

app = Celery("clinic", broker=canvas.redis_url(), backend=canvas.redis_url())
app.conf.task_default_queue = "clinic"
app.conf.task_routes = {"collect": {"queue": "reports"}}


@app.task(name="add_findings")
def add_findings(ref, findings="Crackles"):
    app.backend.client.incr(f"test:calls:{canvas.job_id(ref)}")
    return canvas.put(f"{findings} on the {canvas.read(ref).json['examine'][0]}.")


@app.task(name="collect")
def collect(refs):
    return [canvas.read(ref).text for ref in refs]


@app.task(name="returns_text")
def returns_text(ref):
    return "no reference"


@app.task(name="on_error")
def on_error(task_id, key):
    app.backend.client.set(key, json.dumps(task_id))
