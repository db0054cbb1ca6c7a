"""Each field's scores over all rows: accuracy for a single answer, and precision, recall and F1 for a list."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from workup.datasets.records import OutputRow
from workup.evaluation.answers import text_of
from workup.evaluation.metrics import holds
from workup.evaluation.metrics.holds import Candidate, ReviewThreshold
from workup.evaluation.metrics.scorer import Judgement, Scorer, is_unreadable

LIST_METRICS = ("precision", "recall", "f1")
_ITEMS_LISTED, _ITEMS_COUNTED = 20, 10_000


class FieldScore(BaseModel):
    """Over the rows whose answer has the field. A failed row is wrong, and omits every item."""

    rows: int
    accuracy: float | None = None
    # Against a ranked list: the share of rows whose answer is among the first k, from k = 1 on.
    top_k: list[float] | None = None
    # Micro averages: the items of all rows are counted together.
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    # The commonest items, each with its number of rows.
    omitted: dict[str, int] | None = None
    invented: dict[str, int] | None = None
    # With `--confidence`.
    candidates: list[Candidate] | None = None
    threshold: ReviewThreshold | None = None

    @model_serializer(mode="wrap")
    def _without_none(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialise(self).items() if value is not None}


def fractions(judged: Judgement) -> dict[str, tuple[int, int]]:
    """For each metric of a list, what this row adds above and below the line."""
    wanted, written = len(judged.wanted), len(judged.written)
    sizes = (judged.matched, written), (judged.matched, wanted), (2 * judged.matched, wanted + written)
    return dict(zip(LIST_METRICS, sizes, strict=True))


def ratio(above: float, below: float, has_items: bool) -> float:
    """With nothing to divide by it is 0, as in scikit-learn, unless answers and outputs are all empty."""
    return above / below if below else float(not has_items)


class FieldTally:
    def __init__(self) -> None:
        self.rows = self.longest = 0
        self.is_list = False
        self.ranks, self.above, self.below = Counter[int | None](), Counter[str](), Counter[str]()
        self.items = {"omitted": Counter[str](), "invented": Counter[str]()}
        self.holds = holds.HoldTally()

    def add(self, judged: Judgement) -> None:
        self.rows, self.is_list = self.rows + 1, judged.is_list
        self.longest = max(self.longest, len(judged.ranked))
        self.ranks[judged.rank] += 1
        for name, (above, below) in fractions(judged).items():
            self.above[name] += above
            self.below[name] += below
        for name, counts in self.items.items() if judged.is_list else ():
            texts = map(text_of, getattr(judged, name))
            counts.update([text for text in texts if text in counts or len(counts) < _ITEMS_COUNTED])

    def score(self, unreadable: int = 0) -> FieldScore:
        candidates = self.holds.candidates()
        if self.is_list:
            ratios = {name: ratio(self.above[name], self.below[name], self.below["f1"] > 0) for name in LIST_METRICS}
            listed = {name: dict(counts.most_common(_ITEMS_LISTED)) for name, counts in self.items.items()}
            return FieldScore.model_validate({"rows": self.rows, **ratios, **listed, "candidates": candidates})
        rows = self.rows + unreadable
        top_k = [sum(self.ranks[place] for place in range(k + 1)) / rows for k in range(max(self.longest, 1))]
        return FieldScore(rows=rows, accuracy=top_k[0], top_k=top_k if top_k[1:] else None, candidates=candidates)


def field_scores(results: Iterable[OutputRow], scorer: Scorer) -> dict[str, FieldScore]:
    """By JSON Pointer."""
    tallies, unreadable = defaultdict[str, FieldTally](FieldTally), 0
    for result in results:
        unreadable += is_unreadable(result)
        for place, judged in scorer.judge(result).items():
            tallies[place].add(judged)
            if scorer.options.confidence and not result["error"]:
                stage = "/".join(place.split("/")[:2]) if scorer.options.workup else ""
                tallies[place].holds.add(holds.lowest_confidence(result, stage), judged.is_right)
    return {place: tally.score(unreadable) for place, tally in tallies.items()}


def reported_ks(longest: int) -> list[int]:
    """For lists of up to that many items, the k after 1 whose top-k score is shown and compared."""
    return sorted({k for k in (3, 5, longest) if 1 < k <= longest})
