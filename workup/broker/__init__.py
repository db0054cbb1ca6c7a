"""Redis and Celery: messages that carry only ids, notices of changes, and the encrypted text of running jobs."""

from .connection import Broker, RedisError
