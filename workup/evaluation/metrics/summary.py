"""The summary of a finished batch file: its failures, its scores, and how often the label order changed the answer.

It makes several passes over the rows, without keeping them in memory.
"""

from collections.abc import Iterable

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.answers import normalize_answer
from workup.evaluation.metrics import review_thresholds
from workup.evaluation.metrics.confidence import ThresholdAccuracy, accuracy_by_threshold
from workup.evaluation.metrics.fields import FieldScore, field_scores
from workup.evaluation.metrics.rouge import Rouge
from workup.evaluation.metrics.scorer import Scorer
from workup.evaluation.metrics.scores import Scores, score
from workup.evaluation.options import BatchOptions


class OrderEffect(BaseModel):
    compared: int = 0
    changed: int = 0


class Summary(BaseModel):
    release: str | None = None
    rows: int = 0
    failed: int = 0
    # The failed rows that are only waiting for a reviewer.
    held: int = 0
    # Rows with an output that ran out of tokens.
    cut_short: int = 0
    # Rows with a value that a length limit cut.
    cut: int = 0
    engines_differ: bool = False
    scores: Scores | None = None
    # By JSON Pointer.
    fields: dict[str, FieldScore] = {}
    thresholds: list[ThresholdAccuracy] = []
    rouge: Rouge | None = None
    order: OrderEffect | None = None
    # The input's columns that have another name in the output.
    renamed: dict[str, str] = {}
    # The notices that were shown while the input was read.
    remarks: list[str] = []
    # In a workbook: the number of texts that continue in a second sheet.
    long_cells: int = 0

    def choose_thresholds(self, max_error: float) -> None:
        """Uses the stored counts, so trying another error rate needs no new run."""
        for field in self.fields.values():
            field.threshold = (
                review_thresholds.choose_threshold(field.candidates, max_error) if field.candidates else None
            )


def summarise(results: Iterable[OutputRow], options: BatchOptions) -> Summary:
    scorer = Scorer(results, options)
    summary = Summary(scores=score(results, scorer), fields=field_scores(results, scorer))
    summary.order = OrderEffect() if options.shuffle_labels else None
    if options.confidence and summary.scores:
        summary.thresholds = accuracy_by_threshold(results, scorer)
    engines: dict[str, str] = {}
    for result in results:
        summary.rows += 1
        summary.failed += bool(result["error"])
        summary.held += (result["error"] or "").startswith("held_for_review:")
        summary.cut_short += result["finish_reason"] in ("length", "closed_early")
        summary.cut += bool(result["cut"])
        for stage, ran in (result.get("jobs") or {"": result}).items():
            for job in ran if isinstance(ran, list) else filter(None, [ran]):
                if (engine := job["engine_sha256"]) and engines.setdefault(stage, engine) != engine:
                    summary.engines_differ = True
        if summary.order and result["other_order_output"] is not None:
            summary.order.compared += 1
            summary.order.changed += normalize_answer(result["other_order_output"]) != normalize_answer(
                result["model_output"]
            )
    return summary
