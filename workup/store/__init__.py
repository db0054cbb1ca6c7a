"""Jobs, their text and the ledger, in Redis. The record is the truth; a Celery message is only a prompt to read it.

    waiting → queued → running → succeeded | failed | cancelled        running → queued when a lease lapses

Each change of state is one Lua script, so it happens whole or not at all, and is safe to send twice.
"""

from .changes import Changes
from .creation import Created, Idempotency, NewJob, NewWorkup
from .database import TIMEOUT_SECONDS, Database, Unavailable, is_outage, redis_url
from .endings import Outcome
from .records import DEFAULT_OWNER, FRONT, RANKS, JobRecord, Original, moment, new_id
