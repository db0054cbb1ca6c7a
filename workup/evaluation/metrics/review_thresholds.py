"""Chooses a stage's `review.below`, so that a field is seldom wrong in the cases that pass without review.

Each candidate threshold gets an exact (Clopper-Pearson) interval for that error rate. The intervals have a Bonferroni
correction, so picking the best candidate does not overstate how good it is.
"""

import math
from collections import Counter

from pydantic import BaseModel

from workup.datasets.records import OutputRow

CANDIDATE_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
DEFAULT_MAX_ERROR = 0.05
_ALPHA = 0.05 / len(CANDIDATE_THRESHOLDS)


class CandidateThreshold(BaseModel):
    below: float
    # The cases that this threshold would not hold for review, and how many of those have the field wrong.
    passed: int
    wrong: int


class ReviewThreshold(BaseModel):
    max_error: float
    # The lowest threshold whose whole interval is within `max_error`, or None if there is none. 0 holds nothing.
    below: float | None = None
    # The share of cases that it holds, and the error rate among the rest with its 95% interval.
    held: float | None = None
    error: float | None = None
    interval: tuple[float, float] | None = None
    # The fewest cases that must pass to show that error rate, even if none of them is wrong.
    cases_needed: int


class ThresholdTally:
    def __init__(self) -> None:
        self._passed, self._wrong = Counter[float](), Counter[float]()

    def add(self, confidence: float, is_right: bool) -> None:
        self._passed.update(met := [each for each in CANDIDATE_THRESHOLDS if each <= confidence])
        self._wrong.update(() if is_right else met)

    def candidates(self) -> list[CandidateThreshold] | None:
        found = sorted(self._passed.items())
        return [
            CandidateThreshold(below=below, passed=passed, wrong=self._wrong[below]) for below, passed in found
        ] or None


def lowest_confidence(result: OutputRow, prefix: str) -> float:
    """The lowest confidence under a JSON Pointer, as `review.below` uses for a stage. It is 0 if none was measured."""
    confidences = result.get("confidence") or {}
    return min((confidence for at, confidence in confidences.items() if f"{at}/".startswith(f"{prefix}/")), default=0)


def choose_threshold(candidates: list[CandidateThreshold], max_error: float) -> ReviewThreshold:
    # Imported here because it takes a second.
    from scipy.stats import binomtest

    no_threshold = ReviewThreshold(
        max_error=max_error, cases_needed=math.ceil(math.log(_ALPHA / 2) / math.log1p(-max_error))
    )
    for each in candidates:
        low, high = map(float, binomtest(each.wrong, each.passed).proportion_ci(1 - _ALPHA))
        if high <= max_error:
            held, error = 1 - each.passed / candidates[0].passed, each.wrong / each.passed
            return no_threshold.model_copy(
                update={"below": each.below, "held": held, "error": error, "interval": (low, high)}
            )
    return no_threshold
