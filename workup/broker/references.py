"""What passes between the tasks of a canvas: ids, never text."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypedDict

from celery import current_app
from celery.signals import before_task_publish
from kombu.utils.json import dumps

from workup.broker import messages
from workup.db import new_id
from workup.types.canvas import Sending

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


def name_queues(canvas: Any) -> None:
    """Our worker sends the task that follows a stage, and does not know the routes of the user's app. This does."""
    is_one_task = isinstance(canvas, dict) and {"task", "options"} <= canvas.keys() and not canvas.get("subtask_type")
    if is_one_task and "queue" not in canvas["options"]:
        route = current_app.amqp.router.route({}, canvas["task"], canvas.get("args"), canvas.get("kwargs"))
        canvas["options"]["queue"] = route["queue"].name
    for part in canvas.values() if isinstance(canvas, dict) else canvas if isinstance(canvas, list | tuple) else ():
        name_queues(part)


def later_stages(message: Mapping[str, Any], with_chord: bool = True) -> list[str]:
    """The jobs that follow a message, in the order in which they run. Error handlers are left out.

    Without `with_chord`, so is whatever follows a chord that has begun. One that has not still holds its own body.
    """
    # Celery keeps a chain last task first.
    later = {"chain": (message.get("chain") or [])[::-1], "chord": message.get("chord"), "link": message.get("link")}
    found = _signatures_in(later, {"link_error"} if with_chord else {"link_error", "chord"})
    stages = [each.get("kwargs") for each in found if str(each["task"]).startswith(messages.TASK_PREFIX)]
    return list(dict.fromkeys(str(kwargs.get("job")) for kwargs in stages if isinstance(kwargs, dict)))


def after_chord(message: Mapping[str, Any]) -> list[str]:
    """The ids of the tasks that wait for the chord in whose header this message is, alone or as part of a chain."""
    options = [message, *(each.get("options") for each in message.get("chain") or ())]
    bodies = _signatures_in([each.get("chord") for each in options if isinstance(each, Mapping)], {"link_error"})
    return [str(task_id) for each in bodies if (task_id := each["options"].get("task_id"))]


def following(embedded: Mapping[str, Any]) -> dict[str, Any]:
    """What Celery embeds in a message, under the names that `send_task` takes."""
    names = {"chain": "chain", "chord": "chord", "link": "callbacks", "link_error": "errbacks"}
    return {name: embedded.get(embedded_name) for name, embedded_name in names.items()}


def _signatures_in(canvas: Any, left_out: set[str]) -> Iterator[dict[str, Any]]:
    if isinstance(canvas, dict):
        if "task" in canvas and isinstance(canvas.get("options"), dict):
            yield canvas
        canvas = [value for name, value in canvas.items() if name not in left_out]
    for part in canvas if isinstance(canvas, list | tuple) else ():
        yield from _signatures_in(part, left_out)


def sending(args: Any, headers: Mapping[str, Any], embedded: Mapping[str, Any]) -> Sending:
    """What must be saved of a canvas job's message to send it again."""
    message = {
        "task_id": headers["id"],
        "group_id": headers.get("group"),
        **{name: headers.get(name) for name in ("root_id", "parent_id", "group_index", "ignore_result")},
        **following(embedded),
    }
    # Celery's JSON has forms for the dates and the like that a user's task may take.
    return Sending(
        message=json.loads(dumps(message)), delivery=headers.get(messages.DELIVERY_HEADER), sources=ids_in(args)
    )


def save_messages(save: Callable[[str, Sending], None]) -> None:
    """From now on, a canvas job that this process sends is first queued by `save`, so no lost message loses it."""

    def before_publish(sender: str, body: Any, headers: dict[str, Any], **_: Any) -> None:
        if sender.startswith(messages.TASK_PREFIX) and not headers.get(messages.RESENT_HEADER):
            args, kwargs, embedded = body
            # Flower shows this, and a task that returned text by mistake would put the text in it.
            headers["argsrepr"] = repr(ids_in(args))
            name_queues(embedded)
            headers[messages.DELIVERY_HEADER] = new_id()
            save(kwargs["job"], sending(args, headers, embedded))

    before_task_publish.connect(before_publish, weak=False)


def proof_key(job_id: str, delivery: str | None) -> str:
    """A saved message can name any task, so the API saves one only for a program that could send it through Redis."""
    return f"workup:sending:{job_id}:{delivery}"
