"""What a finished file comes to: its failures, its scores, and how often the labels' order changed the answer.

It reads the rows a few times over, and never holds them.
"""

import json
from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from workup.cli.batch.labels import to_label
from workup.cli.batch.recipe import Recipe
from workup.cli.batch.results import OutputRow
from workup.system import tidy

OTHER, FAILED = "(other)", "(failed)"
# With more distinct answers they are no classes, and counting them would not take constant memory.
_MOST_CLASSES = 1_000
_MOST_IN_TABLE = 20
_LONGEST_IN_TABLE = 60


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


class OrderEffect(BaseModel):
    compared: int = 0
    changed: int = 0


class Summary(BaseModel):
    rows: int = 0
    failed: int = 0
    # Rows with an output that ran out of tokens.
    cut_short: int = 0
    # Rows with a value that its length limit ended.
    cut: int = 0
    engines_differ: bool = False
    scores: Scores | None = None
    order: OrderEffect | None = None


def summarise(results: Iterable[OutputRow], recipe: Recipe) -> Summary:
    summary = Summary(scores=_score(results, recipe), order=OrderEffect() if recipe.shuffle_labels else None)
    engines: dict[str, str] = {}
    for result in results:
        summary.rows += 1
        summary.failed += bool(result["error"])
        summary.cut_short += result["finish_reason"] in ("length", "closed_early")
        summary.cut += bool(result.get("cut"))
        for stage, job in (result.get("jobs") or {"": result}).items():
            if (engine := job["engine_sha256"]) and engines.setdefault(stage, engine) != engine:
                summary.engines_differ = True
        if summary.order and result["other_order_output"] is not None:
            summary.order.compared += 1
            summary.order.changed += _plain(result["other_order_output"]) != _plain(result["model_output"])
    return summary


def _score(results: Iterable[OutputRow], recipe: Recipe) -> Scores | None:
    classes = {_plain(label) for label in recipe.labels or ()}
    for result in results:
        if (answer := _answer(result, recipe)) is not None and len(classes) <= _MOST_CLASSES:
            classes.add(answer)
    countable = len(classes) <= _MOST_CLASSES
    pairs: Counter[tuple[str, str]] = Counter()
    ranks: Counter[int] = Counter()
    rows = longest = without_field = unreadable = 0
    for result in results:
        if (answer := _answer(result, recipe)) is None:
            unreadable += result["prompt"] is None
            continue
        ranked = [] if result["error"] else _ranked(result, recipe)
        rows, longest = rows + 1, max(longest, len(ranked))
        without_field += not ranked and not result["error"]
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
    )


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


def _answer(result: OutputRow, recipe: Recipe) -> str | None:
    if (answer := result["ground_truth_response"]) is None:
        return None
    return _plain(to_label(_plain(answer), recipe.labels) if recipe.labels else answer)


def _ranked(result: OutputRow, recipe: Recipe) -> list[str]:
    if not recipe.answer_field:
        return [_plain(result["model_output"])]
    try:
        output = result["outputs"] if recipe.workup else json.loads(result["model_output"])
    except ValueError:
        return []
    return [_plain(value) for value in _pick(output, recipe.answer_field.split("."))]


def _pick(value: Any, path: list[str]) -> list[Any]:
    """A list on the way gives a value for each of its items."""
    if isinstance(value, list):
        return [found for item in value for found in _pick(item, path)]
    if not path:
        return [value]
    return _pick(value[path[0]], path[1:]) if isinstance(value, dict) and path[0] in value else []


def _plain(value: Any) -> str:
    """Letter case, spacing and a final full stop make no other answer."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return " ".join(tidy(text).casefold().split()).removesuffix(".")
