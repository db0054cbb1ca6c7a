"""Each release's scores on the same cases, with a confidence interval for their difference."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.compare.pairs import SIDES
from workup.evaluation.metrics import rouge
from workup.evaluation.metrics.fields import LIST_METRICS, metric_fractions, reported_ks, safe_ratio
from workup.evaluation.metrics.scorer import Judgement, Scorer
from workup.evaluation.options import BatchOptions

ACCURACY = "accuracy"


class Score(BaseModel):
    """A score from 0 to 1, over the compared cases that have an answer. A failed case scores 0."""

    cases: int
    a: float
    b: float
    # B's score minus A's, and its 95% interval. The interval is None if the cases are too few or too alike.
    difference: float
    interval: tuple[float, float] | None
    b_better: int
    b_worse: int


@dataclass(frozen=True)
class SideRows:
    """The chosen sides of the compared pairs, in the form of batch rows. Each iteration reads the pairs again."""

    pairs: Iterable[OutputRow]
    sides: tuple[str, ...] = SIDES

    def __iter__(self) -> Iterator[OutputRow]:
        return (_result(pair, side) for pair in self.pairs if pair["verdict"] != "left_out" for side in self.sides)


def _result(pair: OutputRow, side: str) -> OutputRow:
    # A past work-up has no prompt here, and without one it would be counted as an unreadable row.
    return {**pair, **pair[side], "prompt": ""}


def with_scores(pairs: Iterable[OutputRow], options: BatchOptions) -> Iterator[OutputRow]:
    """Adds `scores` to each side, and `omitted` and `invented` if lists are scored. It makes several passes."""
    has_texts, scorer = rouge.has_text_answers(pairs, options), Scorer(SideRows(pairs), options)
    for pair in pairs:
        for side in SIDES:
            result = _result(pair, side)
            right = None if pair["verdict"] == "left_out" else scorer.is_right(result)
            figures = rouge.RougeTally(options).add(result) if has_texts and right is not None else {}
            found = {ACCURACY: right, **{name: figures.get(name) for name in rouge.COLUMNS}}
            pair[side]["scores"] = {name: float(value) for name, value in found.items() if value is not None}
            pair[side] |= scorer.mistakes(result) if scorer.has_lists and right is not None else {}
        yield pair


def field_scores_of(pairs: Iterable[OutputRow], scorer: Scorer) -> dict[str, dict[str, Score]]:
    """By JSON Pointer, and then by metric."""
    ranks: dict[str, list[tuple[int | None, int | None]]] = defaultdict(list)
    lists: dict[str, list[tuple[dict[str, tuple[int, int]], ...]]] = defaultdict(list)
    longest: dict[str, int] = {}
    for pair in (pair for pair in pairs if pair["verdict"] != "left_out"):
        a, b = (scorer.judge(_result(pair, side)) for side in SIDES)
        for field_pointer in filter(b.__contains__, a):
            both: tuple[Judgement, Judgement] = a[field_pointer], b[field_pointer]
            longest[field_pointer] = max(longest.get(field_pointer, 0), *(len(each.ranked) for each in both))
            if both[0].is_list:
                lists[field_pointer].append(tuple(map(metric_fractions, both)))
            else:
                ranks[field_pointer].append((both[0].rank, both[1].rank))
    return {
        field_pointer: _list_scores(lists[field_pointer])
        if field_pointer in lists
        else _rank_scores(ranks[field_pointer], length)
        for field_pointer, length in longest.items()
    }


def _rank_scores(ranks: list[tuple[int | None, int | None]], longest: int) -> dict[str, Score]:
    def within(k: int) -> Score:
        return score_of([(a is not None and a < k, b is not None and b < k) for a, b in ranks], is_binary=True)

    return {ACCURACY: within(1), **{f"top_{k}": within(k) for k in reported_ks(longest)}}


def _list_scores(cases: list[tuple[dict[str, tuple[int, int]], ...]]) -> dict[str, Score]:
    """A micro average is a ratio of sums rather than a mean, so its interval comes from the delta method."""
    found = {}
    for name in LIST_METRICS:
        linear, per_case = [], []
        for side in zip(*cases, strict=True):
            numerator, denominator = (sum(case[name][part] for case in side) for part in (0, 1))
            average, scale = (
                safe_ratio(numerator, denominator, any(case["f1"][1] for case in side)),
                len(side) / (denominator or 1),
            )
            # These linearised values have the micro average as their mean, and approximate its variance.
            linear.append([average + scale * (case[name][0] - average * case[name][1]) for case in side])
            per_case.append([safe_ratio(case[name][0], case[name][1], case["f1"][1] > 0) for case in side])
        a, b = (round(fmean(each), 12) for each in linear)
        found[name] = Score(
            cases=len(cases),
            a=a,
            b=b,
            difference=b - a,
            interval=_interval([round(y - x, 12) for x, y in zip(*linear, strict=True)]),
            b_better=sum(y > x for x, y in zip(*per_case, strict=True)),
            b_worse=sum(y < x for x, y in zip(*per_case, strict=True)),
        )
    return found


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
        # Adding one win and one loss widens the interval when few cases differ, as in Bonett and Price's method.
        interval=_interval([*differences, 1, -1] if is_binary else differences),
        b_better=sum(each > 0 for each in differences),
        b_worse=sum(each < 0 for each in differences),
    )


def _interval(differences: list[float]) -> tuple[float, float] | None:
    if len(set(differences)) < 2:
        return None
    # Imported here because it takes a second.
    from scipy.stats import ttest_1samp

    low, high = ttest_1samp(differences, 0).confidence_interval(0.95)
    return max(-1.0, float(low)), min(1.0, float(high))
