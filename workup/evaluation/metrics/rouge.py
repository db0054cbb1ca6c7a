"""ROUGE, for answers that are texts. The figures are F1 from 0 to 1, with no stemming."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import regex
from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.answers import ABSENT, UNSPACED, parsed, text_of, value_at
from workup.evaluation.metrics.scorer import is_unreadable
from workup.evaluation.options import BatchOptions
from workup.system import tidy

COLUMNS = ("rouge1", "rouge2", "rougeLsum")
# ROUGE-Lsum fills a table with a cell for each pair of an answer's word and an output's.
MOST_WORD_PAIRS = 25_000_000
_WORD = regex.compile(rf"{UNSPACED}\p{{M}}*|[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}--{UNSPACED}]*", regex.VERSION1)


class Rouge(BaseModel):
    """Means over the rows whose answer has a word, and those too damaged to tell. A failed row counts as 0."""

    rows: int
    rouge1: float
    rouge2: float
    # None if a row was too long for it.
    rougeLsum: float | None


class _Words:
    """As the library splits English. Its own tokenizer drops every letter but a to z."""

    @staticmethod
    def tokenize(text: str) -> list[str]:
        return _WORD.findall(tidy(text).lower())


def _answer_of(result: OutputRow, options: BatchOptions) -> Any:
    answer = result["ground_truth_response"]
    if not (options.paths and isinstance(whole := parsed(answer), dict | list)):
        return answer
    return None if (found := options.answer_at(whole, options.paths[0])) is ABSENT else found


def _output_of(result: OutputRow, options: BatchOptions) -> str:
    """The first of a ranked list. A failed row has none."""
    if result["error"] or not options.paths:
        return "" if result["error"] else text_of(result["model_output"])
    found = value_at(result["outputs"] if options.workup else parsed(result["model_output"]), options.paths[0])
    found = next(iter(found), ABSENT) if isinstance(found, list) else found
    return "" if found is ABSENT else text_of(found)


def has_texts(results: Iterable[OutputRow], options: BatchOptions) -> bool:
    """Whether some answer is no label, and has several words. A number such as 1.5 is one."""
    if options.labels or len(options.paths) > 1:
        return False
    answers = (_answer_of(result, options) for result in results)
    return any(isinstance(answer, str) and regex.search(rf"\s|{UNSPACED}{{2}}", answer) for answer in answers)


class RougeTally:
    def __init__(self, options: BatchOptions) -> None:
        self._options = options
        self._sums = dict.fromkeys(COLUMNS, 0.0)
        self._rows: Counter[str] = Counter()

    def add(self, result: OutputRow) -> OutputRow:
        """The row with its own figures."""
        if (answer := _answer_of(result, self._options)) is None:
            figures = dict.fromkeys(COLUMNS, 0.0) if is_unreadable(result) else {}
        else:
            figures = _figures(text_of(answer), _output_of(result, self._options))
        for name, figure in figures.items():
            self._sums[name] += figure
            self._rows[name] += 1
        return result | {name: figures.get(name) for name in COLUMNS}

    def means(self) -> Rouge | None:
        if not (rows := self._rows["rouge1"]):
            return None
        means = {name: self._sums[name] / rows if self._rows[name] == rows else None for name in COLUMNS}
        return Rouge.model_validate({"rows": rows, **means})


def _figures(answer: str, output: str) -> dict[str, float]:
    # It takes a second to import.
    from rouge_score.rouge_scorer import RougeScorer

    if not (words := len(_Words.tokenize(answer))):
        return {}
    names = COLUMNS if words * len(_Words.tokenize(output)) <= MOST_WORD_PAIRS else COLUMNS[:2]
    scores = RougeScorer(names, tokenizer=_Words).score(answer, output)
    return {name: float(each.fmeasure) for name, each in scores.items()}
