"""Labels: their order in a prompt, and which of them a free answer means."""

import random
import re
from collections.abc import Callable
from functools import cache

import regex

from workup.evaluation.answers import UNSPACED, by_value, plain

# What stands between two labels of a list: `a, b or c`, `"a"/"b"`, or a bulleted line for each.
_BETWEEN = r"(?:[\s,;/|'\"`*•-]|\bor\b|\band\b){1,16}"

# A mention is a whole word or number: `up` is not in "follow-up", nor `1` in 10, -1, 0.1 or 1.5.
_WORD_START = r"(?<!\w|\w[-/'\u2019]|[-\u2212.](?=\d)|\d[,:](?=\d))"
_WORD_END = rf"(?![\w+%--{UNSPACED}]|[-/'\u2019]\w|(?<=\d)[.,:]\d)"
# "upregulated", 1.0 and "increased". A short label with an ending is another word, such as "nod".
_ENDING = r"(?:-?regulat\w*|(?<=\d)\.0+|(?<=\p{L}{4})(?:s|d|ed))?"
_NOT_DENIED = r"(?<!(?:\b(?:no|not|non|nor|neither|never)|n['\u2019]t) (?:an? |be |been )?['\"*]{0,2})"
# A label of one letter is not the article, the pronoun, or a part of "e.g.".
_NOT_ENGLISH = r"(?<!\w\.)(?!\w\.\w|(?-i:a|I|(?<=^|[.!?]\s|\n)A) (?!is\b|and\b|or\b|because\b)\w)"


def shuffled(labels: list[str], seed: int) -> tuple[list[str], list[str]]:
    """An order drawn from the seed, and another to compare it with: the given one, or else its reverse."""
    draw = random.Random(seed)
    # Only `random()` is promised to give the same numbers in every version of Python.
    order = sorted(labels, key=lambda _: draw.random())
    return order, labels[::-1] if order == labels else labels


def reordered(text: str, order: list[str]) -> str:
    """Wherever the text lists all the labels, they stand in this order. Their spelling and the punctuation stay."""
    label = _any_of(order) + r"(?!\w)"

    def rewrite(listing: re.Match[str]) -> str:
        spelt = {word.lower(): word for word in re.findall(label, listing[0], re.IGNORECASE)}
        if spelt.keys() != {each.lower() for each in order}:
            return listing[0]
        words = (spelt[each.lower()] for each in order)
        return re.sub(label, lambda _: next(words), listing[0], count=len(order), flags=re.IGNORECASE)

    return re.sub(f"{label}(?:{_BETWEEN}{label}){{{len(order) - 1}}}", rewrite, text, flags=re.IGNORECASE)


def to_label(text: str, labels: list[str]) -> str:
    """The label that the text is, else opens with, else mentions last. Otherwise the text stays as it is."""
    if label := exact_label(text, labels):
        return label
    mentions = list(_mention(tuple(labels)).finditer(text.strip()))
    if not mentions:
        return text
    chosen = mentions[0] if mentions[0].start() == 0 else mentions[-1]
    return exact_label(chosen["label"], labels) or text


def exact_label(text: str, labels: list[str]) -> str | None:
    """Labels such as 250.0 and 250.00 are one number, so only their spelling tells them apart."""
    for form in (str, plain, by_value):
        if len(found := _by_form(form, tuple(labels)).get(form(text), [])) == 1:
            return found[0]
    return None


@cache
def _by_form(form: Callable[[str], str], labels: tuple[str, ...]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for label in labels:
        found.setdefault(form(label), []).append(label)
    return found


@cache
def _mention(labels: tuple[str, ...]) -> regex.Pattern[str]:
    spellings = "|".join(map(_spelling, sorted(labels, key=len, reverse=True)))
    pattern = f"{_NOT_DENIED}{_WORD_START}(?P<label>{spellings}){_ENDING}{_WORD_END}"
    return regex.compile(pattern, regex.IGNORECASE | regex.VERSION1)


def _spelling(label: str) -> str:
    if len(label) == 1 and label.isalpha():
        return _NOT_ENGLISH + regex.escape(label)
    return regex.escape(label)


def _any_of(labels: list[str]) -> str:
    """The longest first, so that `up a lot` is not taken for `up`."""
    return rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(labels, key=len, reverse=True)))})"
