"""A Celery consumer that can be paused, registers new stages on demand, and sends its task events in batches.

Sending events one at a time would be a large part of each stage's overhead.
"""

import re
from typing import Any

from celery.worker.consumer import Consumer
from kombu.asynchronous import Hub

from workup.broker import messages
from workup.stages.stage_file import STAGE_NAME
from workup.types import BASE

_FLUSH_SECONDS = 0.1


class _LazyStrategies(dict[str, Any]):
    """Registers a stage's task on first use. A new release may add a stage, and Celery discards unknown tasks."""

    consumer: Consumer

    def __missing__(self, name: str) -> Any:
        if not re.fullmatch(re.escape(messages.TASK_PREFIX) + STAGE_NAME, name):
            raise KeyError(name)
        app = self.consumer.app
        app.register_task(type("StageTask", (type(app.tasks[messages.TASK_PREFIX + BASE]),), {"name": name})())
        self.consumer.update_strategies()
        return self[name]


class BatchingConsumer(Consumer):
    # Any thread may set this. While it is set, messages stay in the queue for other workers.
    paused = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.strategies = _LazyStrategies()
        self.strategies.consumer = self

    def on_send_event_buffered(self) -> None:
        """Does nothing, so that the event waits for the timer or for a full buffer."""

    def register_with_event_loop(self, hub: Hub) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_FLUSH_SECONDS, self._flush)
        hub.call_repeatedly(_FLUSH_SECONDS, self._apply_pause)

    def shutdown(self) -> None:
        self._flush()
        super().shutdown()

    def _apply_pause(self) -> None:
        if self.task_consumer and self.task_consumer.consuming_from(messages.QUEUE) == self.paused:
            (self.cancel_task_queue if self.paused else self.add_task_queue)(messages.QUEUE)

    def _flush(self) -> None:
        if self.event_dispatcher:
            self.event_dispatcher.flush()
