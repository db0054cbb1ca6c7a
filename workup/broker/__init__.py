"""Redis and Celery: task messages that carry only ids, change notifications, and running jobs' encrypted text."""

from .connection import Broker, RedisError
