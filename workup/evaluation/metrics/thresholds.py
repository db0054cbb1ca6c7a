"""What a team would gain by keeping only the answers that the model was sure enough of."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.metrics.holds import CANDIDATES, lowest_confidence
from workup.evaluation.metrics.scorer import Scorer, is_unreadable


class Threshold(BaseModel):
    confidence: float
    # Those with at least that confidence, as a number and as a share of the scored rows.
    rows: int
    kept: float
    accuracy: float


def thresholds(results: Iterable[OutputRow], scorer: Scorer) -> list[Threshold]:
    """Up to the highest that keeps a row. A failed row has a confidence of 0."""
    kept, right = Counter[float](), Counter[float]()
    for result in results:
        if (verdict := scorer.is_right(result)) is not None or is_unreadable(result):
            confidence = _of_scored_values(result, scorer)
            met = [each for each in CANDIDATES if each <= confidence]
            kept.update(met)
            right.update(met if verdict else ())
    return [
        Threshold(confidence=each, rows=rows, kept=rows / kept[0], accuracy=right[each] / rows)
        for each, rows in sorted(kept.items())
    ]


def _of_scored_values(result: OutputRow, scorer: Scorer) -> float:
    """The lowest within them. As in the scores, a ranked list stands for its first item."""
    chances, found = {} if result["error"] else result.get("confidence") or {}, []
    for field, judged in scorer.judge(result).items() if chances else ():
        place = ""
        for step in field.split("/")[1:]:
            if judged.is_list and _first_item(chances, place) != place:
                break
            place = f"{_first_item(chances, place)}/{step}"
        found.append(lowest_confidence(result, place if judged.is_list else _first_item(chances, place)))
    return min(found, default=0)


def _first_item(chances: dict[str, float], place: str) -> str:
    while any(f"{at}/".startswith(f"{place}/0/") for at in chances):
        place += "/0"
    return place
