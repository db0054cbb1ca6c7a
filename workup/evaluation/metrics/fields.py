"""Each field's scores over all rows: accuracy for a single answer, and precision, recall and F1 for a list."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from workup.datasets.records import OutputRow
from workup.evaluation.answers import as_text
from workup.evaluation.metrics import review_thresholds
from workup.evaluation.metrics.review_thresholds import CandidateThreshold, ReviewThreshold
from workup.evaluation.metrics.scorer import Judgement, Scorer, is_unreadable

LIST_METRICS = ("precision", "recall", "f1")
_ITEMS_LISTED, _ITEMS_COUNTED = 20, 10_000


class FieldScore(BaseModel):
    """Scores over the rows whose answer has the field. A failed row counts as wrong, and as omitting every item."""

    rows: int
    accuracy: float | None = None
    # For a ranked list: the share of rows whose answer is among the first k, starting at k = 1.
    top_k: list[float] | None = None
    # Micro averages: the items of all rows are counted together.
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    # The commonest items, each with its number of rows.
    omitted: dict[str, int] | None = None
    invented: dict[str, int] | None = None
    # Set only with `--confidence`.
    candidates: list[CandidateThreshold] | None = None
    threshold: ReviewThreshold | None = None

    @model_serializer(mode="wrap")
    def _without_none(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialise(self).items() if value is not None}


def metric_fractions(judged: Judgement) -> dict[str, tuple[int, int]]:
    """For each list metric, what this row adds to the numerator and to the denominator."""
    wanted, written = len(judged.wanted), len(judged.written)
    sizes = (judged.matched, written), (judged.matched, wanted), (2 * judged.matched, wanted + written)
    return dict(zip(LIST_METRICS, sizes, strict=True))


def safe_ratio(numerator: float, denominator: float, has_items: bool) -> float:
    """Division by zero gives 0, as in scikit-learn, or 1 if all the answers and outputs are empty."""
    return numerator / denominator if denominator else float(not has_items)


class FieldTally:
    def __init__(self) -> None:
        self.rows = self.longest = 0
        self.is_list = False
        self.ranks, self.numerators, self.denominators = Counter[int | None](), Counter[str](), Counter[str]()
        self.items = {"omitted": Counter[str](), "invented": Counter[str]()}
        self.thresholds = review_thresholds.ThresholdTally()

    def add(self, judged: Judgement) -> None:
        self.rows, self.is_list = self.rows + 1, judged.is_list
        self.longest = max(self.longest, len(judged.ranked))
        self.ranks[judged.rank] += 1
        for name, (numerator, denominator) in metric_fractions(judged).items():
            self.numerators[name] += numerator
            self.denominators[name] += denominator
        for name, counts in self.items.items() if judged.is_list else ():
            texts = map(as_text, getattr(judged, name))
            counts.update([text for text in texts if text in counts or len(counts) < _ITEMS_COUNTED])

    def score(self, unreadable: int = 0) -> FieldScore:
        candidates = self.thresholds.candidates()
        if self.is_list:
            ratios = {
                name: safe_ratio(self.numerators[name], self.denominators[name], self.denominators["f1"] > 0)
                for name in LIST_METRICS
            }
            listed = {name: dict(counts.most_common(_ITEMS_LISTED)) for name, counts in self.items.items()}
            return FieldScore.model_validate({"rows": self.rows, **ratios, **listed, "candidates": candidates})
        rows = self.rows + unreadable
        top_k = [sum(self.ranks[place] for place in range(k + 1)) / rows for k in range(max(self.longest, 1))]
        return FieldScore(rows=rows, accuracy=top_k[0], top_k=top_k if top_k[1:] else None, candidates=candidates)


def field_scores(results: Iterable[OutputRow], scorer: Scorer) -> dict[str, FieldScore]:
    """Returns the scores by JSON Pointer."""
    tallies, unreadable = defaultdict[str, FieldTally](FieldTally), 0
    for result in results:
        unreadable += is_unreadable(result)
        for place, judged in scorer.judge(result).items():
            tallies[place].add(judged)
            if scorer.options.confidence and not result["error"]:
                stage = "/".join(place.split("/")[:2]) if scorer.options.workup else ""
                tallies[place].thresholds.add(review_thresholds.lowest_confidence(result, stage), judged.is_right)
    return {place: tally.score(unreadable) for place, tally in tallies.items()}


def reported_ks(longest: int) -> list[int]:
    """The values of k above 1 for which top-k accuracy is reported, for lists of up to `longest` items."""
    return sorted({k for k in (3, 5, longest) if 1 < k <= longest})
