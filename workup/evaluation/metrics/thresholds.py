"""What a team would gain by keeping only the answers that the model was sure enough of."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.metrics.scores import is_right, is_unreadable
from workup.evaluation.options import BatchOptions
from workup.schemas.parts import pointer

_THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Threshold(BaseModel):
    confidence: float
    # Those with at least that confidence, as a number and as a share of the scored rows.
    rows: int
    kept: float
    accuracy: float


def thresholds(results: Iterable[OutputRow], options: BatchOptions) -> list[Threshold]:
    """Up to the highest that keeps a row. A failed row has a confidence of 0."""
    kept, right = Counter[float](), Counter[float]()
    for result in results:
        if (verdict := is_right(result, options)) is not None or is_unreadable(result):
            met = [each for each in _THRESHOLDS if each <= _of_scored_value(result, options)]
            kept.update(met)
            right.update(met if verdict else ())
    return [
        Threshold(confidence=each, rows=rows, kept=rows / kept[0], accuracy=right[each] / rows)
        for each, rows in sorted(kept.items())
    ]


def _of_scored_value(result: OutputRow, options: BatchOptions) -> float:
    """The lowest within it. As in the scores, a list on the way to it stands for its first item."""
    chances = {} if result["error"] else result.get("confidence") or {}
    place = ""
    if options.answer_field:
        for step in options.answer_field.split("."):
            place = _first_item(chances, _first_item(chances, place) + pointer(step))
    elif options.workup and chances:
        place = pointer(list(result["outputs"])[-1])
    return min((chance for at, chance in chances.items() if f"{at}/".startswith(f"{place}/")), default=0)


def _first_item(chances: dict[str, float], place: str) -> str:
    while any(f"{at}/".startswith(f"{place}/0/") for at in chances):
        place += "/0"
    return place
