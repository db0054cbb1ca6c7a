"""Temporary storage failures, which are not the fault of any job."""

from workup.errors import SetupError, WorkupError


class DatabaseUnavailable(WorkupError):
    """The database cannot be used at the moment. The API answers 503, and a worker retries."""


class KeyUnavailable(SetupError, DatabaseUnavailable):
    """This process lacks a text key that is in use.

    At start-up that is fatal, and afterwards it counts as an outage.
    """


def disk_full_error() -> DatabaseUnavailable:
    return DatabaseUnavailable("disk_full", "The disk is full, so nothing can be stored. Free some space.")
