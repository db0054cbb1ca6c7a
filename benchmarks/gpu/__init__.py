"""Checks and times the Triton back end on a GPU. It needs no network, Redis, Celery or bitsandbytes."""
