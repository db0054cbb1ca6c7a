"""Reads requests and writes responses. This package knows nothing about jobs."""

from .parameters import ListQuery, PageQuery, Query, WaitQuery
from .router import IDEMPOTENCY_HEADER, Route, Router, as_json, current_route
