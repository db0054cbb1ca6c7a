"""Labels: their order in a prompt, and which of them a free answer means."""

import random
import re

# What stands between two labels of a list: `a, b or c`, `"a"/"b"`, or a bulleted line for each.
_BETWEEN = r"(?:[\s,;/|'\"`*•-]|\bor\b|\band\b){1,16}"
_ENDING = r"(?:-?regulat\w*|s|d|ed)?"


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
    """By exact match, then by prefix, then by the last mention. Otherwise the text stays as it is."""
    by_lower = {label.lower(): label for label in labels}
    lower, pattern = text.strip().lower(), f"({_any_of(list(by_lower))})"
    if opening := re.match(pattern, lower):
        return by_lower[opening[1]]
    mentions = re.findall(rf"{pattern}{_ENDING}(?!\w)", lower)
    return by_lower[mentions[-1]] if mentions else text


def _any_of(labels: list[str]) -> str:
    """The longest first, so that `up a lot` is not taken for `up`."""
    return rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(labels, key=len, reverse=True)))})"
