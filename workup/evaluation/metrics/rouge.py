"""ROUGE, for answers that are texts. The figures are F1 from 0 to 1, with no stemming."""

from collections import Counter
from collections.abc import Iterable

import regex
from pydantic import BaseModel

from workup.datasets.records import OutputRow
from workup.evaluation.answers import UNSPACED, text_of
from workup.evaluation.metrics.scores import answer_of, is_unreadable, outputs_of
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


def has_texts(results: Iterable[OutputRow], options: BatchOptions) -> bool:
    """Whether some answer is no label, and has several words. A number such as 1.5 is one."""
    if options.labels:
        return False
    answers = (answer_of(result, options) for result in results)
    return any(isinstance(answer, str) and regex.search(rf"\s|{UNSPACED}{{2}}", answer) for answer in answers)


class RougeTally:
    def __init__(self, options: BatchOptions) -> None:
        self._recipe = options
        self._sums = dict.fromkeys(COLUMNS, 0.0)
        self._rows: Counter[str] = Counter()

    def add(self, result: OutputRow) -> OutputRow:
        """The row with its own figures."""
        answer, outputs = answer_of(result, self._recipe), outputs_of(result, self._recipe)
        if answer is None:
            figures = dict.fromkeys(COLUMNS, 0.0) if is_unreadable(result) else {}
        else:
            figures = _figures(text_of(answer), text_of(outputs[0]) if outputs else "")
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
