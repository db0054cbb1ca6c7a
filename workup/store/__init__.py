"""Jobs, their text and the ledger. The record is the truth; a Celery message is only a prompt to read it.

    waiting → queued → running → succeeded | failed | cancelled        running → queued when a lease lapses

Each change of state is one Lua script in Redis, so it happens whole or not at all, and is safe to send twice. What has
ended may have moved to the archive. It is read from there, and recalled to Redis to be changed.
"""

from .changes import Changes
from .connection import TIMEOUT_SECONDS, Client, Unavailable, Unusable, is_outage, redis_url
from .creation import Created, Idempotency, NewJob, NewWorkup
from .database import Database, Setup, Text
from .endings import Outcome
from .filed import ArchiveAway, Filed, Kind
from .records import DEFAULT_OWNER, FRONT, RANKS, JobRecord, Original, WorkupRecord, moment, new_id
