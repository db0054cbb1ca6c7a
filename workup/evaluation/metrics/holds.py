"""Chooses a stage's `review.below`, so that a field is seldom wrong in the cases that pass without review.

Each candidate gets an exact (Clopper-Pearson) interval for that error rate. The intervals are widened to hold for all
candidates at once (Bonferroni), so choosing the best of them does not make it look better than it is.
"""

import math
from collections import Counter

from pydantic import BaseModel

from workup.datasets.records import OutputRow

CANDIDATES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
DEFAULT_MAX_ERROR = 0.05
_ALPHA = 0.05 / len(CANDIDATES)


class Candidate(BaseModel):
    below: float
    # The cases that it would not hold, and those of them in which the field is wrong.
    passed: int
    wrong: int


class ReviewThreshold(BaseModel):
    max_error: float
    # The lowest whose whole interval is within `max_error`. 0 holds nothing. None if there is no such threshold.
    below: float | None = None
    # The share of cases that it holds, and among the others the error rate with its 95% interval.
    held: float | None = None
    error: float | None = None
    interval: tuple[float, float] | None = None
    # So many cases must pass, even with no error among them.
    cases_needed: int


class HoldTally:
    def __init__(self) -> None:
        self._passed, self._wrong = Counter[float](), Counter[float]()

    def add(self, confidence: float, is_right: bool) -> None:
        self._passed.update(met := [each for each in CANDIDATES if each <= confidence])
        self._wrong.update(() if is_right else met)

    def candidates(self) -> list[Candidate] | None:
        found = sorted(self._passed.items())
        return [Candidate(below=below, passed=passed, wrong=self._wrong[below]) for below, passed in found] or None


def lowest_confidence(result: OutputRow, place: str) -> float:
    """Of the values under that JSON Pointer, as `review.below` takes it for a whole stage. Unmeasured, it is 0."""
    chances = result.get("confidence") or {}
    return min((chance for at, chance in chances.items() if f"{at}/".startswith(f"{place}/")), default=0)


def choose(candidates: list[Candidate], max_error: float) -> ReviewThreshold:
    # It takes a second to import.
    from scipy.stats import binomtest

    none = ReviewThreshold(max_error=max_error, cases_needed=math.ceil(math.log(_ALPHA / 2) / math.log1p(-max_error)))
    for each in candidates:
        low, high = map(float, binomtest(each.wrong, each.passed).proportion_ci(1 - _ALPHA))
        if high <= max_error:
            held, error = 1 - each.passed / candidates[0].passed, each.wrong / each.passed
            return none.model_copy(update={"below": each.below, "held": held, "error": error, "interval": (low, high)})
    return none
