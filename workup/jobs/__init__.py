"""Jobs in the database. The record is the truth, and a Celery message is only a prompt to read it.

    waiting → queued → running → succeeded | failed | cancelled        running → queued when a lease lapses

Only a canvas's jobs wait. To end a job, call `lifecycle.completion`, which also advances its work-up.
"""

from .creation import NewJob
from .endings import Outcome
from .idempotency import Idempotency
from .records import DEFAULT_OWNER, FRONT, RANKS, JobRecord, Original
