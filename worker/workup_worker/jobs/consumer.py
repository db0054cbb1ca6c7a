"""Celery's consumer, with its task events sent in batches. One by one they are a large part of a stage's overhead."""

from celery.worker.consumer import Consumer
from kombu.asynchronous import Hub

_FLUSH_SECONDS = 0.1


class BatchingConsumer(Consumer):
    def on_send_event_buffered(self) -> None:
        """The event waits for the timer, or for a full buffer."""

    def register_with_event_loop(self, hub: Hub) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_FLUSH_SECONDS, self._flush)

    def shutdown(self) -> None:
        self._flush()
        super().shutdown()

    def _flush(self) -> None:
        if self.event_dispatcher:
            self.event_dispatcher.flush()
