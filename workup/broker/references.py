"""What passes between the tasks of a canvas: ids, never text."""

import json
import re
from collections.abc import Callable, Mapping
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


def stages_in(canvas: Any) -> list[str]:
    """The jobs of our stages anywhere in these signatures, but not in their error handlers."""
    if isinstance(canvas, list | tuple):
        return [each for item in canvas for each in stages_in(item)]
    if not isinstance(canvas, dict):
        return []
    if str(canvas.get("task")).startswith(messages.TASK_PREFIX):
        return [str(kwargs.get("job"))] if isinstance(kwargs := canvas.get("kwargs"), dict) else []
    return stages_in([value for name, value in canvas.items() if name != "link_error"])


def name_queues(canvas: Any) -> None:
    """Our worker sends the task that follows a stage, and does not know the routes of the user's app. This does."""
    is_one_task = isinstance(canvas, dict) and {"task", "options"} <= canvas.keys() and not canvas.get("subtask_type")
    if is_one_task and "queue" not in canvas["options"]:
        route = current_app.amqp.router.route({}, canvas["task"], canvas.get("args"), canvas.get("kwargs"))
        canvas["options"]["queue"] = route["queue"].name
    for part in canvas.values() if isinstance(canvas, dict) else canvas if isinstance(canvas, list | tuple) else ():
        name_queues(part)


def later_stages(message: dict[str, Any], with_chord: bool = True) -> list[str]:
    """In the order in which they run. Celery keeps a chain last task first."""
    chain = message.get("chain")
    chain = chain[::-1] if isinstance(chain, list) else chain
    return stages_in([chain, message.get("chord") if with_chord else None, message.get("link")])


def sending(args: Any, headers: Mapping[str, Any], embedded: Mapping[str, Any]) -> Sending:
    """What must be saved of a canvas job's message to send it again."""
    message = {
        "task_id": headers["id"],
        "group_id": headers.get("group"),
        "link": embedded.get("callbacks"),
        "link_error": embedded.get("errbacks"),
        **{name: headers.get(name) for name in ("root_id", "parent_id", "group_index", "ignore_result")},
        **{name: embedded.get(name) for name in ("chain", "chord")},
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
