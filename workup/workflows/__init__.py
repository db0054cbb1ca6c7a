"""Work-ups. Each keeps one id from submission to signature, and `advance` alone decides what it does next."""

from .records import WorkupRecord
