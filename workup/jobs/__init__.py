"""Jobs in the database. The row is the source of truth, and a Celery message only tells a worker to read it.

    waiting → queued → running → succeeded | failed | cancelled        running → queued when a lease expires

Only canvas jobs stay `waiting`. To end a job, call `lifecycle.completion.finish`, which also advances its work-up.
"""

from .creation import NewJob
from .endings import Outcome
from .idempotency import IdempotencyKey
from .records import DEFAULT_OWNER, FRONT_RANK, RANKS, JobRecord, ReplayOriginal
