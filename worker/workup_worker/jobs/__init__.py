"""Runs jobs in the worker: their Celery tasks, leases, inputs, releases and outcomes."""
