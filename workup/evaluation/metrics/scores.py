"""How often the outputs are the right answers. A row is right if each field of its answer is."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.answers import has_separators, looks_missing, plain, text_of
from workup.evaluation.labels import exact_label, to_label
from workup.evaluation.metrics.scorer import Judgement, Scorer, is_unreadable

OTHER, FAILED = "(other)", "(failed)"
# With more distinct answers they are no classes, and counting them would not take constant memory.
_MOST_CLASSES = 1_000
_MOST_IN_TABLE = 20
_LONGEST_IN_TABLE = 60


class Ambiguities(BaseModel):
    """How many rows were scored on a reading that their author may not share."""

    # With labels: those that are none of them, and those whose label was found in a longer text.
    answers_without_label: int = 0
    answers_inferred: int = 0
    outputs_without_label: int = 0
    outputs_inferred: int = 0
    # Without labels: matches such as 1.0 and 1, and unmatched answers such as 1,200 and N/A.
    equal_by_value: int = 0
    answers_with_separators: int = 0
    answers_like_missing: int = 0


class Scores(BaseModel):
    """Over the rows that have an answer, and those too damaged to tell. A failed row counts as wrong."""

    rows: int
    accuracy: float
    macro_f1: float | None
    # Answer, then prediction, to the number of rows.
    confusion: dict[str, dict[str, int]] | None
    # For a ranked list: the share of rows whose answer is among the first k, from k = 1 on.
    top_k: list[float] | None
    # Rows that succeeded, but whose output has nothing at the chosen field.
    without_field: int
    doubts: Ambiguities = Ambiguities()


def score(results: Iterable[OutputRow], scorer: Scorer) -> Scores | None:
    """All but accuracy need one value in each row."""
    labels, classes = scorer.options.labels, set[str]() if scorer.has_fields else _classes(results, scorer)
    countable = 0 < len(classes) <= _MOST_CLASSES
    pairs: Counter[tuple[str, str]] = Counter()
    ranks: Counter[int | None] = Counter()
    doubts: Counter[str] = Counter()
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
        doubts.update(_label_ambiguities(result, labels) if labels else _value_ambiguities(judged))
        if countable:
            best = next((each for each in judged.ranked[:1] if each in classes), FAILED if result["error"] else OTHER)
            pairs[next(iter(judged.wanted)), best] += 1
    if not rows:
        return None
    rows += unreadable
    fits_table = 0 < len(classes) <= _MOST_IN_TABLE and max(map(len, classes)) <= _LONGEST_IN_TABLE
    return Scores(
        rows=rows,
        accuracy=ranks[0] / rows,
        macro_f1=_macro_f1(pairs, classes) if countable else None,
        confusion=_confusion(pairs) if fits_table else None,
        top_k=[sum(map(ranks.__getitem__, range(k + 1))) / rows for k in range(longest)] if longest > 1 else None,
        without_field=without_field,
        doubts=Ambiguities(**doubts),
    )


def _classes(results: Iterable[OutputRow], scorer: Scorer) -> set[str]:
    classes = {plain(label) for label in scorer.options.labels or ()}
    for result in results:
        if len(classes) <= _MOST_CLASSES:
            classes.update(form for judged in scorer.judge(result).values() for form in judged.wanted)
    return classes


def _label_ambiguities(result: OutputRow, labels: list[str]) -> Iterable[str]:
    texts = {"answers": text_of(result["ground_truth_response"]), "outputs": result.get("output_text")}
    for side, text in texts.items():
        if text is not None and not exact_label(text, labels):
            yield f"{side}_inferred" if to_label(text, labels) in labels else f"{side}_without_label"


def _value_ambiguities(judged: Judgement) -> Iterable[str]:
    ((form, answer),) = judged.wanted.items()
    matches = [plain(judged.written[form])] if form in judged.written else []
    if matches and plain(answer) not in matches:
        yield "equal_by_value"
    if not matches and has_separators(answer):
        yield "answers_with_separators"
    if not matches and looks_missing(answer):
        yield "answers_like_missing"


def _macro_f1(pairs: Counter[tuple[str, str]], classes: set[str]) -> float:
    """Over the classes that some row has as its answer or its prediction."""
    met: Counter[str] = Counter()
    for (answer, prediction), count in pairs.items():
        met[answer] += count
        met[prediction] += count
    return fmean(2 * pairs[name, name] / met[name] for name in sorted(classes) if met[name])


def _confusion(pairs: Counter[tuple[str, str]]) -> dict[str, dict[str, int]]:
    answers = sorted({answer for answer, _ in pairs})
    named = sorted({name for pair in pairs for name in pair}, key=lambda name: (name in (OTHER, FAILED), name))
    return {answer: {prediction: pairs[answer, prediction] for prediction in named} for answer in answers}
