import pytest

from workup.queue import broker


def test_a_lost_connection_raises_only_what_celery_recovers_from(site):
    connection = broker.make_app(site.db.url, results=False).connection()
    (queue := connection.SimpleQueue("test")).put("a message")
    message = queue.get_nowait()
    site.kill(site.redis)
    # As a worker does before it connects again.
    connection.collect()
    connection.close()
    with pytest.raises(connection.connection_errors):
        message.ack()
