"""Celery's side of a job. Messages carry only ids, and the store stays the truth."""
