"""The SQL database, which is the only durable record: its connections, its tables and the encryption of text."""

from .database import FORMAT, Database
from .errors import DatabaseUnavailable, KeyUnavailable
from .transaction import Row, Transaction, new_id, to_datetime
