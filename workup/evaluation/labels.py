"""Reorders the labels in a prompt, and finds which label a free-text answer means."""

import random
import re
from collections.abc import Callable
from functools import cache

import regex

from workup.evaluation.answers import UNSPACED_SCRIPTS, normalize_answer, normalize_with_numbers

# What separates two labels in a list: `a, b or c`, `"a"/"b"`, or one bulleted line for each.
_LABEL_SEPARATOR = r"(?:[\s,;/|'\"`*•-]|\bor\b|\band\b){1,16}"

# A mention is a whole word or number: `up` is not in "follow-up", nor `1` in 10, -1, 0.1 or 1.5.
_WORD_START = r"(?<!\w|\w[-/'\u2019]|[-\u2212.](?=\d)|\d[,:](?=\d))"
_WORD_END = rf"(?![\w+%--{UNSPACED_SCRIPTS}]|[-/'\u2019]\w|(?<=\d)[.,:]\d)"
# Allowed suffixes, as in "upregulated", 1.0 and "increased". A short label plus a suffix is another word, such as
# "nod".
_SUFFIX = r"(?:-?regulat\w*|(?<=\d)\.0+|(?<=\p{L}{4})(?:s|d|ed))?"
_NOT_NEGATED = r"(?<!(?:\b(?:no|not|non|nor|neither|never)|n['\u2019]t) (?:an? |be |been )?['\"*]{0,2})"
# A one-letter label must not match the article "a", the pronoun "I" or part of "e.g.".
_NOT_ENGLISH = r"(?<!\w\.)(?!\w\.\w|(?-i:a|I|(?<=^|[.!?]\s|\n)A) (?!is\b|and\b|or\b|because\b)\w)"


def shuffled_orders(labels: list[str], seed: int) -> tuple[list[str], list[str]]:
    """A random order from the seed, and a second to compare it with: the original order, or its reverse if the same."""
    draw = random.Random(seed)
    # Only `random()` is promised to give the same numbers in every version of Python.
    order = sorted(labels, key=lambda _: draw.random())
    return order, labels[::-1] if order == labels else labels


def reorder_in_text(text: str, order: list[str]) -> str:
    """Puts the labels in this order wherever the text lists them all, keeping their spelling and the punctuation."""
    label = _any_of(order) + r"(?!\w)"

    def rewrite(listing: re.Match[str]) -> str:
        spelt = {word.lower(): word for word in re.findall(label, listing[0], re.IGNORECASE)}
        if spelt.keys() != {each.lower() for each in order}:
            return listing[0]
        words = (spelt[each.lower()] for each in order)
        return re.sub(label, lambda _: next(words), listing[0], count=len(order), flags=re.IGNORECASE)

    return re.sub(f"{label}(?:{_LABEL_SEPARATOR}{label}){{{len(order) - 1}}}", rewrite, text, flags=re.IGNORECASE)


def to_label(text: str, labels: list[str]) -> str:
    """The label that the text equals, or else starts with, or else mentions last. With none, the text is returned."""
    if label := exact_label(text, labels):
        return label
    mentions = list(_mention_pattern(tuple(labels)).finditer(text.strip()))
    if not mentions:
        return text
    chosen = mentions[0] if mentions[0].start() == 0 else mentions[-1]
    return exact_label(chosen["label"], labels) or text


def exact_label(text: str, labels: list[str]) -> str | None:
    """Tries the strictest comparison first, since labels such as 250.0 and 250.00 differ only in spelling."""
    for form in (str, normalize_answer, normalize_with_numbers):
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
def _mention_pattern(labels: tuple[str, ...]) -> regex.Pattern[str]:
    spellings = "|".join(map(_label_pattern, sorted(labels, key=len, reverse=True)))
    pattern = f"{_NOT_NEGATED}{_WORD_START}(?P<label>{spellings}){_SUFFIX}{_WORD_END}"
    return regex.compile(pattern, regex.IGNORECASE | regex.VERSION1)


def _label_pattern(label: str) -> str:
    if len(label) == 1 and label.isalpha():
        return _NOT_ENGLISH + regex.escape(label)
    return regex.escape(label)


def _any_of(labels: list[str]) -> str:
    """Longer labels come first, so that `up a lot` is not matched as `up`."""
    return rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(labels, key=len, reverse=True)))})"
