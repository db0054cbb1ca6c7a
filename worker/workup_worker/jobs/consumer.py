"""Celery's consumer, which can be paused, and sends its task events in batches.

One by one they are a large part of a stage's overhead.
"""

from celery.worker.consumer import Consumer
from kombu.asynchronous import Hub

from workup.queue import broker

_FLUSH_SECONDS = 0.1


class BatchingConsumer(Consumer):
    # Any thread may set it. Meanwhile messages stay in the queue, for other workers.
    paused = False

    def on_send_event_buffered(self) -> None:
        """The event waits for the timer, or for a full buffer."""

    def register_with_event_loop(self, hub: Hub) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_FLUSH_SECONDS, self._flush)
        hub.call_repeatedly(_FLUSH_SECONDS, self._follow_pause)

    def shutdown(self) -> None:
        self._flush()
        super().shutdown()

    def _follow_pause(self) -> None:
        if self.task_consumer and self.task_consumer.consuming_from(broker.QUEUE) == self.paused:
            (self.cancel_task_queue if self.paused else self.add_task_queue)(broker.QUEUE)

    def _flush(self) -> None:
        if self.event_dispatcher:
            self.event_dispatcher.flush()
