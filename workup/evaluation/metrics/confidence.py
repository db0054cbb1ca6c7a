"""The accuracy that results from keeping only the answers whose confidence reaches each threshold."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.metrics.review_thresholds import CANDIDATE_THRESHOLDS, lowest_confidence
from workup.evaluation.metrics.scorer import Scorer, is_unreadable


class ThresholdAccuracy(BaseModel):
    confidence: float
    # The rows with at least that confidence, as a number and as a share of the scored rows.
    rows: int
    kept: float
    accuracy: float


def accuracy_by_threshold(results: Iterable[OutputRow], scorer: Scorer) -> list[ThresholdAccuracy]:
    """Stops at the highest threshold that keeps any row. A failed row has a confidence of 0."""
    kept, right = Counter[float](), Counter[float]()
    for result in results:
        if (verdict := scorer.is_right(result)) is not None or is_unreadable(result):
            confidence = _scored_confidence(result, scorer)
            met = [each for each in CANDIDATE_THRESHOLDS if each <= confidence]
            kept.update(met)
            right.update(met if verdict else ())
    return [
        ThresholdAccuracy(confidence=each, rows=rows, kept=rows / kept[0], accuracy=right[each] / rows)
        for each, rows in sorted(kept.items())
    ]


def _scored_confidence(result: OutputRow, scorer: Scorer) -> float:
    """The lowest confidence among the scored values. As in the scores, only a ranked list's first item counts."""
    confidences, found = {} if result["error"] else result.get("confidence") or {}, []
    for field, judged in scorer.judge(result).items() if confidences else ():
        prefix = ""
        for step in field.split("/")[1:]:
            if judged.is_list and _first_item(confidences, prefix) != prefix:
                break
            prefix = f"{_first_item(confidences, prefix)}/{step}"
        found.append(lowest_confidence(result, prefix if judged.is_list else _first_item(confidences, prefix)))
    return min(found, default=0)


def _first_item(confidences: dict[str, float], prefix: str) -> str:
    while any(f"{at}/".startswith(f"{prefix}/0/") for at in confidences):
        prefix += "/0"
    return prefix
