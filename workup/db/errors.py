"""Failures that are no job's fault, and that may pass."""

from workup.errors import SetupError, WorkupError


class Unavailable(WorkupError):
    """The database cannot be used just now. The API answers 503, and a worker tries again."""


class KeyUnavailable(SetupError, Unavailable):
    """This process lacks a text key that is in use. That stops a start, and later on it counts as an outage."""


def disk_full() -> Unavailable:
    return Unavailable("disk_full", "The disk is full, so nothing can be stored. Free some space.")
