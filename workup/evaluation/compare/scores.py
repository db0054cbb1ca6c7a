"""Each release's scores on the same cases, and how far chance could explain their difference."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.compare.pairs import SIDES
from workup.evaluation.metrics import rouge
from workup.evaluation.metrics.scores import is_right
from workup.evaluation.options import BatchOptions

ACCURACY = "accuracy"


class Score(BaseModel):
    """From 0 to 1, over the compared cases that have an answer. A failed case scores 0."""

    cases: int
    a: float
    b: float
    # B's less A's, with its 95% interval. None if the cases are too few, or too alike, to give one.
    difference: float
    interval: tuple[float, float] | None
    b_better: int
    b_worse: int


def scored(pairs: Iterable[OutputRow], options: BatchOptions) -> Iterator[OutputRow]:
    """Gives each side its own `scores`. It reads the pairs twice."""
    has_texts = rouge.has_texts(pairs, options)
    for pair in pairs:
        for side in SIDES:
            result = {"prompt": None, **pair, **pair[side]}
            right = None if pair["verdict"] == "left_out" else is_right(result, options)
            figures = rouge.RougeTally(options).add(result) if has_texts and right is not None else {}
            found = {ACCURACY: right, **{name: figures.get(name) for name in rouge.COLUMNS}}
            pair[side]["scores"] = {name: float(value) for name, value in found.items() if value is not None}
        yield pair


def scores_of(pairs: Iterable[OutputRow]) -> dict[str, Score]:
    found: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for pair in pairs:
        a, b = (pair[side]["scores"] for side in SIDES)
        for name in filter(b.__contains__, a):
            found[name].append((a[name], b[name]))
    return {name: score_of(values, is_binary=name == ACCURACY) for name, values in found.items()}


def score_of(values: list[tuple[float, float]], is_binary: bool) -> Score:
    """`values` are each case's score under A and under B."""
    differences = [b - a for a, b in values]
    return Score(
        cases=len(values),
        a=fmean(a for a, _ in values),
        b=fmean(b for _, b in values),
        difference=fmean(differences),
        # One more win and one more loss keep the interval honest where few cases differ, as Bonett and Price's does.
        interval=_interval([*differences, 1, -1] if is_binary else differences),
        b_better=sum(each > 0 for each in differences),
        b_worse=sum(each < 0 for each in differences),
    )


def _interval(differences: list[float]) -> tuple[float, float] | None:
    if len(set(differences)) < 2:
        return None
    # It takes a second to import.
    from scipy.stats import ttest_1samp

    low, high = ttest_1samp(differences, 0).confidence_interval(0.95)
    return max(-1.0, float(low)), min(1.0, float(high))
