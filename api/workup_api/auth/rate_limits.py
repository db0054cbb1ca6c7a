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
        """`counted` says what is limited, for the error."""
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
        """Its storage starts a thread, so it is not made before the server has forked."""
        return FixedWindowRateLimiter(MemoryStorage())

    def count(self, whose: str) -> None:
        """Raises `RateLimited` if this is one too many."""
        if self._limit and not self._limiter.hit(self._limit, whose):
            seconds = max(1, math.ceil(self._limiter.get_window_stats(self._limit, whose).reset_time - time.time()))
            message = f"{self._counted} are limited to {self._limit} ({self._setting}). Try again in {seconds} s."
            raise RateLimited(self._code, message, seconds)
