"""Rate limits. Each API process counts in its own memory, so an outage of Redis or the database cannot affect them."""

import math
import time
from functools import cached_property

from limits import RateLimitItem, parse_many
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from workup.errors import SetupError
from workup_api.http.errors import RateLimited


class RateLimit:
    def __init__(self, setting: str, value: str, code: str, counted: str) -> None:
        """`counted` names what is limited, for the error message."""
        self._setting, self._code, self._counted = setting, code, counted
        self._limit: RateLimitItem | None = None
        try:
            if value != "off":
                (self._limit,) = parse_many(value)
            if self._limit and not self._limit.amount:
                raise ValueError
        except ValueError:
            raise SetupError(f"{setting} must look like `600/minute` or `100/10 seconds`, or be `off`.") from None

    @cached_property
    def _limiter(self) -> FixedWindowRateLimiter:
        """Created on first use, because its storage starts a thread, which must not happen before the fork."""
        return FixedWindowRateLimiter(MemoryStorage())

    def count(self, whose: str) -> None:
        """Counts one request, and raises `RateLimited` if that exceeds the limit."""
        if self._limit and not self._limiter.hit(self._limit, whose):
            seconds = max(1, math.ceil(self._limiter.get_window_stats(self._limit, whose).reset_time - time.time()))
            message = f"{self._counted} are limited to {self._limit} ({self._setting}). Try again in {seconds} s."
            raise RateLimited(self._code, message, seconds)
