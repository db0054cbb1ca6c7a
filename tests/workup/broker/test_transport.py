import pytest
from kombu.transport import get_transport_cls

from workup.broker import messages


def test_a_cut_connection_raises_only_what_celery_recovers_from(site):
    get_transport_cls("redis")
    connection = messages.make_app(site.broker.url, results=False).connection()
    tasks, control = connection.SimpleQueue("tasks"), connection.SimpleQueue("control", channel=connection.channel())
    tasks.put("a message")
    message = tasks.get_nowait()
    for queue in (tasks, control):
        queue.consumer.consume()
    with pytest.raises(TimeoutError):
        connection.drain_events(timeout=0.01)
    site.broker.redis.client_kill_filter(_type="normal")
    # As a worker does before it connects again.
    connection.collect()
    connection.close()
    with pytest.raises(connection.connection_errors):
        message.ack()
