"""How often the outputs are the right answers. It reads the rows twice, and never holds them."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.answers import by_value, has_separators, looks_missing, parsed, plain, text_of
from workup.evaluation.labels import exact_label, to_label
from workup.evaluation.options import BatchOptions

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


def answer_of(result: OutputRow, options: BatchOptions) -> Any:
    """An answer that is a whole output, as in a training set, is scored on the chosen field as well."""
    answer = result["ground_truth_response"]
    if options.answer_field and isinstance(whole := parsed(answer), dict):
        path = options.answer_field.split(".")
        found = _pick(whole, path) or (options.workup and _pick(whole, path[1:]))
        return found[0] if found else answer
    return answer


def outputs_of(result: OutputRow, options: BatchOptions) -> list[Any]:
    """Best first. A failed row has none."""
    if result["error"]:
        return []
    if not options.answer_field:
        return [result["model_output"]]
    return _pick(
        result["outputs"] if options.workup else parsed(result["model_output"]), options.answer_field.split(".")
    )


def is_unreadable(result: OutputRow) -> bool:
    """It may have had an answer, so it counts as wrong."""
    return result["prompt"] is None and result["ground_truth_response"] is None


def is_right(result: OutputRow, options: BatchOptions) -> bool | None:
    """As accuracy counts it. None if the row has no answer."""
    if (answer := answer_of(result, options)) is None:
        return None
    return any(_class_of(best, options) == _class_of(answer, options) for best in outputs_of(result, options)[:1])


def score(results: Iterable[OutputRow], options: BatchOptions) -> Scores | None:
    classes = _classes(results, options)
    countable = len(classes) <= _MOST_CLASSES
    pairs: Counter[tuple[str, str]] = Counter()
    ranks: Counter[int] = Counter()
    doubts: Counter[str] = Counter()
    rows = longest = without_field = unreadable = 0
    for result in results:
        unreadable += is_unreadable(result)
        if (given := answer_of(result, options)) is None:
            continue
        answer, ranked = _class_of(given, options), [_class_of(each, options) for each in outputs_of(result, options)]
        rows, longest = rows + 1, max(longest, len(ranked))
        without_field += not ranked and not result["error"]
        doubts.update(
            _label_ambiguities(result, options.labels) if options.labels else _value_ambiguities(result, options)
        )
        if answer in ranked:
            ranks[ranked.index(answer)] += 1
        if countable:
            pairs[answer, ranked[0] if ranked and ranked[0] in classes else FAILED if result["error"] else OTHER] += 1
    if not rows:
        return None
    rows += unreadable
    fits_table = len(classes) <= _MOST_IN_TABLE and max(map(len, classes)) <= _LONGEST_IN_TABLE
    return Scores(
        rows=rows,
        accuracy=ranks[0] / rows,
        macro_f1=_macro_f1(pairs, classes) if countable else None,
        confusion=_confusion(pairs) if fits_table else None,
        top_k=[sum(map(ranks.__getitem__, range(k + 1))) / rows for k in range(longest)] if longest > 1 else None,
        without_field=without_field,
        doubts=Ambiguities(**doubts),
    )


def _classes(results: Iterable[OutputRow], options: BatchOptions) -> set[str]:
    classes = {plain(label) for label in options.labels or ()}
    for result in results:
        if (answer := answer_of(result, options)) is not None and len(classes) <= _MOST_CLASSES:
            classes.add(_class_of(answer, options))
    return classes


def _class_of(value: Any, options: BatchOptions) -> str:
    return plain(to_label(text_of(value), options.labels)) if options.labels else by_value(value)


def _label_ambiguities(result: OutputRow, labels: list[str]) -> Iterable[str]:
    texts = {"answers": text_of(result["ground_truth_response"]), "outputs": result.get("output_text")}
    for side, text in texts.items():
        if text is not None and not exact_label(text, labels):
            yield f"{side}_inferred" if to_label(text, labels) in labels else f"{side}_without_label"


def _value_ambiguities(result: OutputRow, options: BatchOptions) -> Iterable[str]:
    answer = answer_of(result, options)
    matches = [plain(output) for output in outputs_of(result, options) if by_value(output) == by_value(answer)]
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


def _pick(value: Any, path: list[str]) -> list[Any]:
    """A list on the way gives a value for each of its items."""
    if isinstance(value, list):
        return [found for item in value for found in _pick(item, path)]
    if not path:
        return [value]
    return _pick(value[path[0]], path[1:]) if isinstance(value, dict) and path[0] in value else []
