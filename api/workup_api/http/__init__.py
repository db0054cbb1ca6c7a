"""How requests are read and answered. Nothing here knows of jobs."""

from .parameters import Listing, Paging, Query, Wait
from .router import IDEMPOTENCY_HEADER, Route, Router, as_json, current_route
