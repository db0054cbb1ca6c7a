"""Accuracy, macro-F1 and the confusion table. A row is right if its output matches every field of its answer."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.answers import as_text, has_separators, looks_missing, normalize_answer
from workup.evaluation.labels import exact_label, to_label
from workup.evaluation.metrics.scorer import Judgement, Scorer, is_unreadable

OTHER, FAILED = "(other)", "(failed)"
# With more distinct answers than this the task is not classification, and counting them would take unbounded memory.
_MAX_CLASSES = 1_000
_MAX_TABLE_CLASSES = 20
_MAX_TABLE_LABEL_LENGTH = 60


class Ambiguities(BaseModel):
    """Counts of rows whose score depends on an interpretation that the file's author may not have intended."""

    # With labels: texts that match no label, and texts whose label was found inside a longer text.
    answers_without_label: int = 0
    answers_inferred: int = 0
    outputs_without_label: int = 0
    outputs_inferred: int = 0
    # Without labels: matches such as 1.0 and 1, and unmatched answers such as 1,200 and N/A.
    equal_by_value: int = 0
    answers_with_separators: int = 0
    answers_like_missing: int = 0


class Scores(BaseModel):
    """Scores over the rows that have an answer, and over unreadable rows. A failed row counts as wrong."""

    rows: int
    accuracy: float
    macro_f1: float | None
    # The number of rows, by answer and then by prediction.
    confusion: dict[str, dict[str, int]] | None
    # For a ranked list: the share of rows whose answer is among the first k, from k = 1 on.
    top_k: list[float] | None
    # Rows that succeeded, but whose output has nothing at the chosen field.
    without_field: int
    doubts: Ambiguities = Ambiguities()


def score(results: Iterable[OutputRow], scorer: Scorer) -> Scores | None:
    """Every score except accuracy needs each row to have a single value."""
    labels, classes = scorer.options.labels, set[str]() if scorer.has_fields else _classes(results, scorer)
    countable = 0 < len(classes) <= _MAX_CLASSES
    pairs: Counter[tuple[str, str]] = Counter()
    ranks: Counter[int | None] = Counter()
    ambiguities: Counter[str] = Counter()
    rows = longest = without_field = unreadable = 0
    for result in results:
        unreadable += is_unreadable(result)
        if not (fields := list(scorer.judge(result).values())):
            continue
        rows += 1
        if scorer.has_fields:
            ranks[0] += bool(scorer.is_right(result))
            continue
        (judged,) = fields
        ranks[judged.rank] += 1
        longest = max(longest, len(judged.ranked))
        without_field += not judged.ranked and not result["error"]
        ambiguities.update(_label_ambiguities(result, labels) if labels else _value_ambiguities(judged))
        if countable:
            best = next((each for each in judged.ranked[:1] if each in classes), FAILED if result["error"] else OTHER)
            pairs[next(iter(judged.wanted)), best] += 1
    if not rows:
        return None
    rows += unreadable
    fits_table = 0 < len(classes) <= _MAX_TABLE_CLASSES and max(map(len, classes)) <= _MAX_TABLE_LABEL_LENGTH
    return Scores(
        rows=rows,
        accuracy=ranks[0] / rows,
        macro_f1=_macro_f1(pairs, classes) if countable else None,
        confusion=_confusion(pairs) if fits_table else None,
        top_k=[sum(map(ranks.__getitem__, range(k + 1))) / rows for k in range(longest)] if longest > 1 else None,
        without_field=without_field,
        doubts=Ambiguities(**ambiguities),
    )


def _classes(results: Iterable[OutputRow], scorer: Scorer) -> set[str]:
    classes = {normalize_answer(label) for label in scorer.options.labels or ()}
    for result in results:
        if len(classes) <= _MAX_CLASSES:
            classes.update(form for judged in scorer.judge(result).values() for form in judged.wanted)
    return classes


def _label_ambiguities(result: OutputRow, labels: list[str]) -> Iterable[str]:
    texts = {"answers": as_text(result["ground_truth_response"]), "outputs": result.get("output_text")}
    for side, text in texts.items():
        if text is not None and not exact_label(text, labels):
            yield f"{side}_inferred" if to_label(text, labels) in labels else f"{side}_without_label"


def _value_ambiguities(judged: Judgement) -> Iterable[str]:
    ((form, answer),) = judged.wanted.items()
    matches = [normalize_answer(judged.written[form])] if form in judged.written else []
    if matches and normalize_answer(answer) not in matches:
        yield "equal_by_value"
    if not matches and has_separators(answer):
        yield "answers_with_separators"
    if not matches and looks_missing(answer):
        yield "answers_like_missing"


def _macro_f1(pairs: Counter[tuple[str, str]], classes: set[str]) -> float:
    """Averaged over the classes that occur as an answer or a prediction."""
    occurrences: Counter[str] = Counter()
    for (answer, prediction), count in pairs.items():
        occurrences[answer] += count
        occurrences[prediction] += count
    return fmean(2 * pairs[name, name] / occurrences[name] for name in sorted(classes) if occurrences[name])


def _confusion(pairs: Counter[tuple[str, str]]) -> dict[str, dict[str, int]]:
    answers = sorted({answer for answer, _ in pairs})
    named = sorted({name for pair in pairs for name in pair}, key=lambda name: (name in (OTHER, FAILED), name))
    return {answer: {prediction: pairs[answer, prediction] for prediction in named} for answer in answers}
