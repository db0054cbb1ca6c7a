"""References are what the tasks of a canvas pass to one another. They hold ids, and never text."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypedDict

from celery import current_app
from celery.signals import before_task_publish
from kombu.utils.json import dumps

from workup.broker import messages
from workup.db import new_id
from workup.types.canvas import CanvasStageMessage

_ID = re.compile(r"[0-9a-f-]{36}")
# Replaces an argument that is not a reference. The argument may be patient text, so it is not kept.
NOT_A_REFERENCE = "not-a-reference"


class Reference(TypedDict):
    workup_ref: str


def reference(stored_id: str) -> Reference:
    return {"workup_ref": stored_id}


def ids_in(value: Any) -> list[str]:
    """Returns the ids in a reference, or in the lists of references that groups and chords pass."""
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return [each for item in value for each in ids_in(item)]
    found = value.get("workup_ref") if isinstance(value, dict) else None
    return [found if isinstance(found, str) and _ID.fullmatch(found) else NOT_A_REFERENCE]


def set_task_queues(canvas: Any) -> None:
    """Writes each task's queue into its Celery signature.

    Workup's worker sends the task that follows a stage, and only the user's own process knows that task's route.
    """
    is_one_task = isinstance(canvas, dict) and {"task", "options"} <= canvas.keys() and not canvas.get("subtask_type")
    if is_one_task and "queue" not in canvas["options"]:
        route = current_app.amqp.router.route({}, canvas["task"], canvas.get("args"), canvas.get("kwargs"))
        canvas["options"]["queue"] = route["queue"].name
    for part in canvas.values() if isinstance(canvas, dict) else canvas if isinstance(canvas, list | tuple) else ():
        set_task_queues(part)


def later_stages(message: Mapping[str, Any], with_chord: bool = True) -> list[str]:
    """Returns the ids of the jobs that follow a message, in the order in which they run, without error handlers.

    With `with_chord=False`, the body of a chord that has started is left out too. A chord that has not started still
    contains its body, which is included.
    """
    # A Celery chain is stored in reverse order.
    later = {"chain": (message.get("chain") or [])[::-1], "chord": message.get("chord"), "link": message.get("link")}
    found = _signatures_in(later, {"link_error"} if with_chord else {"link_error", "chord"})
    stages = [each.get("kwargs") for each in found if str(each["task"]).startswith(messages.TASK_PREFIX)]
    return list(dict.fromkeys(str(kwargs.get("job")) for kwargs in stages if isinstance(kwargs, dict)))


def tasks_after_chord(message: Mapping[str, Any]) -> list[str]:
    """Returns the ids of the tasks that wait for the chord whose header contains this message or its Celery chain."""
    options = [message, *(each.get("options") for each in message.get("chain") or ())]
    bodies = _signatures_in([each.get("chord") for each in options if isinstance(each, Mapping)], {"link_error"})
    return [str(task_id) for each in bodies if (task_id := each["options"].get("task_id"))]


def following_tasks(embedded: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the later tasks that Celery embeds in a message, under the names that `send_task` takes."""
    names = {"chain": "chain", "chord": "chord", "link": "callbacks", "link_error": "errbacks"}
    return {name: embedded.get(embedded_name) for name, embedded_name in names.items()}


def _signatures_in(canvas: Any, left_out: set[str]) -> Iterator[dict[str, Any]]:
    if isinstance(canvas, dict):
        if "task" in canvas and isinstance(canvas.get("options"), dict):
            yield canvas
        canvas = [value for name, value in canvas.items() if name not in left_out]
    for part in canvas if isinstance(canvas, list | tuple) else ():
        yield from _signatures_in(part, left_out)


def describe_sending(args: Any, headers: Mapping[str, Any], embedded: Mapping[str, Any]) -> CanvasStageMessage:
    """Extracts what must be saved of a canvas job's message in order to send it again."""
    message = {
        "task_id": headers["id"],
        "group_id": headers.get("group"),
        **{name: headers.get(name) for name in ("root_id", "parent_id", "group_index", "ignore_result")},
        **following_tasks(embedded),
    }
    # Celery's JSON encoder handles dates and other types that a user's task may take.
    return CanvasStageMessage(
        message=json.loads(dumps(message)), delivery=headers.get(messages.DELIVERY_HEADER), sources=ids_in(args)
    )


def save_before_publish(save: Callable[[str, CanvasStageMessage], None]) -> None:
    """Calls `save` before this process publishes any canvas job, so that losing the message does not lose the job."""

    def before_publish(sender: str, body: Any, headers: dict[str, Any], **_: Any) -> None:
        if sender.startswith(messages.TASK_PREFIX) and not headers.get(messages.RESENT_HEADER):
            args, kwargs, embedded = body
            # Flower shows this, and a task that returned text by mistake would put the text in it.
            headers["argsrepr"] = repr(ids_in(args))
            set_task_queues(embedded)
            headers[messages.DELIVERY_HEADER] = new_id()
            save(kwargs["job"], describe_sending(args, headers, embedded))

    before_task_publish.connect(before_publish, weak=False)


def proof_key(job_id: str, delivery: str | None) -> str:
    """Names the Redis key by which a program proves that it can write to Redis.

    A saved message can name any Celery task, so the API saves one only for a program that could have sent it anyway.
    """
    return f"workup:sending:{job_id}:{delivery}"
