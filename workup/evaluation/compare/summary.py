"""The summary of a comparison, as in `summary.json`. It makes several passes over the pairs, without keeping them."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.compare.pairs import SIDES, error_code
from workup.evaluation.compare.scores import ACCURACY, Score, SideRows, field_scores_of, scores_of
from workup.evaluation.metrics.fields import FieldScore, field_scores
from workup.evaluation.metrics.scorer import Scorer
from workup.evaluation.options import BatchOptions

# An object's keys may be data, so the number of different fields has no natural limit.
_MAX_FIELDS = 200
OTHER_FIELDS = "(others)"


class ReleaseTotals(BaseModel):
    """One release's totals over the compared cases."""

    release: str
    sha256: str
    failed: int = 0
    failures: Counter[str] = Counter()
    # The cases with a value that a length limit cut, and the cases with an output that ran out of tokens.
    cut: int = 0
    cut_short: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    # Summed from each job's start to its end, so time in the queue is not counted.
    seconds: float = 0
    # Each field's scores, as a batch reports them.
    fields: dict[str, FieldScore] = {}

    def add(self, side: OutputRow) -> None:
        if code := error_code(side):
            self.failed += 1
            self.failures[code] += 1
        self.cut += bool(side["cut"])
        self.cut_short += side["finish_reason"] in ("length", "closed_early")
        for job in side["jobs"].values():
            self.prompt_tokens += job["prompt_tokens"] or 0
            self.generated_tokens += job["generated_tokens"] or 0
            self.seconds = round(self.seconds + (job["seconds"] or 0), 3)


class StageChanges(BaseModel):
    """The number of cases in which a stage's output changed, and in which each of its fields did."""

    changed: int = 0
    fields: Counter[str] = Counter()
    # "a" or "b", if only that release ran the stage.
    only_in: str | None = None


class ComparisonSummary(BaseModel):
    a: ReleaseTotals
    b: ReleaseTotals
    compared: int = 0
    changed: int = 0
    left_out: int = 0
    stages: dict[str, StageChanges] = {}
    scores: dict[str, Score] = {}
    # By JSON Pointer, and then by metric.
    fields: dict[str, dict[str, Score]] = {}
    # Each way in which B is worse than A, as a sentence.
    worse: list[str] = []
    notices: list[str] = []

    @property
    def all_scores(self) -> dict[str, Score]:
        """Every score by its display name. If there is only one field, its accuracy is left out as a duplicate."""
        return self.scores | {
            f"{metric.replace('_', '-').replace('f1', 'F1')} of {place or 'the output'}": score
            for place, metrics in self.fields.items()
            for metric, score in metrics.items()
            if metric != ACCURACY or len(self.fields) > 1
        }


def summarise_comparison(
    pairs: Iterable[OutputRow], a: ReleaseTotals, b: ReleaseTotals, options: BatchOptions, margin: float
) -> ComparisonSummary:
    scorer = Scorer(SideRows(pairs), options)
    a.fields, b.fields = (field_scores(SideRows(pairs, (side,)), scorer) for side in SIDES)
    figures = ComparisonSummary(a=a, b=b, scores=scores_of(pairs), fields=field_scores_of(pairs, scorer))
    ran: dict[str, set[str]] = {}
    for pair in pairs:
        if pair["verdict"] == "left_out":
            figures.left_out += 1
            continue
        figures.compared += 1
        figures.changed += pair["verdict"] == "changed"
        for side in SIDES:
            getattr(figures, side).add(pair[side])
            for stage in pair[side]["jobs"]:
                ran.setdefault(stage, set()).add(side)
        for stage in ran:
            _count_changes(figures.stages.setdefault(stage, StageChanges()), stage, pair["changes"])
    for stage, sides in ran.items():
        figures.stages[stage].only_in = sides.pop() if len(sides) == 1 else None
    figures.worse = _regressions(figures, margin)
    return figures


def _count_changes(tally: StageChanges, stage: str, changes: list[OutputRow]) -> None:
    fields = dict.fromkeys(change["field"] for change in changes if change["stage"] == stage)
    tally.changed += bool(fields)
    has_capacity = len(tally.fields) < _MAX_FIELDS
    tally.fields.update(
        dict.fromkeys((name if has_capacity or name in tally.fields else OTHER_FIELDS for name in fields), 1)
    )


def _regressions(figures: ComparisonSummary, margin: float) -> list[str]:
    def exceeds(loss: float) -> bool:
        # A loss equal to the margin passes, despite floating-point error.
        return round(loss - margin, 9) > 0

    a, b = figures.a, figures.b
    losses = {name: -score.difference for name, score in figures.all_scores.items()}
    found = [f"Its {name} is lower by {loss:.3f}." for name, loss in losses.items() if exceeds(loss)]
    if figures.compared and exceeds((b.failed - a.failed) / figures.compared):
        found.append(f"It failed in {b.failed:,} of the cases, against {a.failed:,}.")
    return found
