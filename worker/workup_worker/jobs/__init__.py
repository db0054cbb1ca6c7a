"""A job's time in the worker: its Celery task, its lease, what it draws on, and how it ends."""
