"""What passes between the tasks of a canvas: ids, never text."""

import re
from collections.abc import Callable
from typing import Any, TypedDict

from celery import current_app
from celery.signals import before_task_publish

from workup.queue import broker
from workup.store import DEFAULT_OWNER, Database, claims, endings, erasure, new_id

_ID = re.compile(r"[0-9a-f-]{36}")
# Stands for an argument that is no reference. It may be patient text, so it is not kept.
NOT_A_REFERENCE = "not-a-reference"


class Reference(TypedDict):
    workup_ref: str


def reference(stored_id: str) -> Reference:
    return {"workup_ref": stored_id}


def ids_in(value: Any) -> list[str]:
    """The ids in a reference, or in the lists of them that groups and chords pass."""
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return [each for item in value for each in ids_in(item)]
    found = value.get("workup_ref") if isinstance(value, dict) else None
    return [found if isinstance(found, str) and _ID.fullmatch(found) else NOT_A_REFERENCE]


def stages_in(canvas: Any) -> list[str]:
    """The jobs of our stages anywhere in these signatures, but not in their error handlers."""
    if isinstance(canvas, list | tuple):
        return [each for item in canvas for each in stages_in(item)]
    if not isinstance(canvas, dict):
        return []
    if str(canvas.get("task")).startswith(broker.TASK_PREFIX):
        return [canvas["kwargs"]["job"]]
    return stages_in([value for name, value in canvas.items() if name != "link_error"])


def name_queues(canvas: Any) -> None:
    """Our worker sends the task that follows a stage, and does not know the routes of the user's app. This does."""
    is_one_task = isinstance(canvas, dict) and {"task", "options"} <= canvas.keys() and not canvas.get("subtask_type")
    if is_one_task and "queue" not in canvas["options"]:
        route = current_app.amqp.router.route({}, canvas["task"], canvas.get("args"), canvas.get("kwargs"))
        canvas["options"]["queue"] = route["queue"].name
    for part in canvas.values() if isinstance(canvas, dict) else canvas if isinstance(canvas, list | tuple) else ():
        name_queues(part)


def attach(db: Database, job_id: str, args: Any, headers: dict[str, Any], embedded: dict[str, Any]) -> None:
    """Saves a canvas job's message as arguments for `send_task`, and queues the job."""
    message = {
        "task_id": headers["id"],
        "group_id": headers.get("group"),
        "link": embedded.get("callbacks"),
        "link_error": embedded.get("errbacks"),
        **{name: headers.get(name) for name in ("root_id", "parent_id", "group_index", "ignore_result")},
        **{name: embedded.get(name) for name in ("chain", "chord")},
    }
    # Celery keeps a chain last task first.
    sources, later = ids_in(args), stages_in([(message["chain"] or [])[::-1], message["chord"], message["link"]])
    origins = [each for each in sources if each != NOT_A_REFERENCE]
    if not claims.attach(db, job_id, message, headers.get(broker.DELIVERY_HEADER), sources, origins, later):
        endings.end(db, job_id, endings.failed("text_gone", "The text that this stage draws on has gone."))
        erasure.erase(db, [job_id], DEFAULT_OWNER)


def save_messages(database: Callable[[], Database]) -> None:
    """From now on, a canvas job that this process sends is queued in the store first, so no lost message loses it."""

    def before_publish(sender: str, body: Any, headers: dict[str, Any], **_: Any) -> None:
        if sender.startswith(broker.TASK_PREFIX) and not headers.get(broker.RESENT_HEADER):
            args, kwargs, embedded = body
            # Flower shows this, and a task that returned text by mistake would put the text in it.
            headers["argsrepr"] = repr(ids_in(args))
            # The stages of a work-up take no argument and keep no result, and the store already has their order.
            if args or not headers.get("ignore_result"):
                name_queues(embedded)
                headers[broker.DELIVERY_HEADER] = new_id()
                attach(database(), kwargs["job"], args, headers, embedded)

    before_task_publish.connect(before_publish, weak=False)
