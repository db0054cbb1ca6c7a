"""ROUGE scores for free-text answers. Each is an F1 from 0 to 1, with no stemming."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import regex
from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.answers import ABSENT, UNSPACED_SCRIPTS, as_text, parse_if_json, value_at
from workup.evaluation.metrics.scorer import is_unreadable
from workup.evaluation.options import BatchOptions
from workup.system import normalize_text

COLUMNS = ("rouge1", "rouge2", "rougeLsum")
# ROUGE-Lsum's memory and time grow with the answer's words multiplied by the output's.
MAX_WORD_PAIRS = 25_000_000
_WORD = regex.compile(
    rf"{UNSPACED_SCRIPTS}\p{{M}}*|[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}--{UNSPACED_SCRIPTS}]*", regex.VERSION1
)


class Rouge(BaseModel):
    """Means over the rows whose answer has a word, and over unreadable rows. A failed row counts as 0."""

    rows: int
    rouge1: float
    rouge2: float
    # None if a row was too long for it.
    rougeLsum: float | None


class _Tokenizer:
    """Splits English as rouge-score does, but keeps other scripts. Its own tokenizer drops all letters but a to z."""

    @staticmethod
    def tokenize(text: str) -> list[str]:
        return _WORD.findall(normalize_text(text).lower())


def _answer_of(result: OutputRow, options: BatchOptions) -> Any:
    answer = result["ground_truth_response"]
    if not (options.paths and isinstance(whole := parse_if_json(answer), dict | list)):
        return answer
    return None if (found := options.answer_at(whole, options.paths[0])) is ABSENT else found


def _output_of(result: OutputRow, options: BatchOptions) -> str:
    """For a ranked list this is the first item. For a failed row it is empty."""
    if result["error"] or not options.paths:
        return "" if result["error"] else as_text(result["model_output"])
    found = value_at(result["outputs"] if options.workup else parse_if_json(result["model_output"]), options.paths[0])
    found = next(iter(found), ABSENT) if isinstance(found, list) else found
    return "" if found is ABSENT else as_text(found)


def has_text_answers(results: Iterable[OutputRow], options: BatchOptions) -> bool:
    """Whether ROUGE applies: there are no labels, and some answer has several words."""
    if options.labels or len(options.paths) > 1:
        return False
    answers = (_answer_of(result, options) for result in results)
    return any(isinstance(answer, str) and regex.search(rf"\s|{UNSPACED_SCRIPTS}{{2}}", answer) for answer in answers)


class RougeTally:
    def __init__(self, options: BatchOptions) -> None:
        self._options = options
        self._sums = dict.fromkeys(COLUMNS, 0.0)
        self._rows: Counter[str] = Counter()

    def add(self, result: OutputRow) -> OutputRow:
        """Returns the row with its ROUGE columns added."""
        if (answer := _answer_of(result, self._options)) is None:
            scores = dict.fromkeys(COLUMNS, 0.0) if is_unreadable(result) else {}
        else:
            scores = _rouge_scores(as_text(answer), _output_of(result, self._options))
        for name, score in scores.items():
            self._sums[name] += score
            self._rows[name] += 1
        return result | {name: scores.get(name) for name in COLUMNS}

    def means(self) -> Rouge | None:
        if not (rows := self._rows["rouge1"]):
            return None
        means = {name: self._sums[name] / rows if self._rows[name] == rows else None for name in COLUMNS}
        return Rouge.model_validate({"rows": rows, **means})


def _rouge_scores(answer: str, output: str) -> dict[str, float]:
    # Imported here because it takes a second.
    from rouge_score.rouge_scorer import RougeScorer

    if not (words := len(_Tokenizer.tokenize(answer))):
        return {}
    names = COLUMNS if words * len(_Tokenizer.tokenize(output)) <= MAX_WORD_PAIRS else COLUMNS[:2]
    scores = RougeScorer(names, tokenizer=_Tokenizer).score(answer, output)
    return {name: float(each.fmeasure) for name, each in scores.items()}
