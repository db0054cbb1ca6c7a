"""A schema's regular expressions: their limits, matching with a counted amount of work, and their wider forms."""

import re
from functools import lru_cache

import jsonschema_rs

# Compiling writes out counted repeats, so (a{999}){999} would take gigabytes.
SIZE = 50_000
# A class such as \p{L} compiles to as much as this many plain characters.
_UNICODE_CLASS_SIZE = 20
_COMPILED_BYTES = 128 << 20
# Only look-around and back-references backtrack. Each time may cost a pass over the text, so this is shared out.
_BACKTRACKS_TIMES_BYTES = 1 << 27

_PART = re.compile(
    r"\\[pP]\{[\w=^ -]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|"
    r"\{(?P<least>\d+)(?:,\d*)?\}|\((?:\?<?[=!])?|.",
    re.DOTALL,
)
# A hyphen beside a class, as in [\w-.], which browsers read as a plain one.
_LOOSE_HYPHEN = re.compile(r"-(?=\\[wds])|(?<=\\[wds])-|(?P<escape>\\.)", re.IGNORECASE)


class TooMuchWork(Exception):
    pass


def size(pattern: str) -> int:
    """About its length with counted repeats written out; counting stops above SIZE."""
    groups, last = [0], 0
    for part in _PART.finditer(pattern):
        if part[0].startswith("("):
            groups.append(0)
            continue
        if part["least"]:
            groups[-1] -= last
            last *= max(int(part["least"].lstrip("0")[:9] or 0), 1)
        elif part[0] == ")" and len(groups) > 1:
            last = groups.pop() + 1
        else:
            last = _UNICODE_CLASS_SIZE if "\\p" in part[0].lower() else 1
        groups[-1] += last
        if groups[-1] > SIZE:
            break
    return sum(groups)


def check(pattern: str) -> None:
    """Raises ValueError for a pattern that is malformed or too large."""
    _compiled(pattern, _backtracks(""))


def matches(pattern: str, text: str) -> bool:
    error = next(_compiled(pattern, _backtracks(text)).iter_errors(text), None)
    if error and not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
        raise TooMuchWork
    return error is None


def without_assertions(pattern: str) -> str:
    """It matches whatever the pattern does, with no look-around and no word boundary."""
    kept, depth = [], 0
    for part in (found[0] for found in _PART.finditer(pattern)):
        if depth or part.startswith("(?"):
            depth += part.startswith("(") - (part == ")")
        elif part not in (r"\b", r"\B"):
            kept.append(part)
    return "".join(kept)


def without_most_repeats(pattern: str) -> str:
    return _PART.sub(lambda part: f"{{{part['least']},}}" if part["least"] else part[0], pattern)


def forget() -> None:
    _compiled.cache_clear()


def _backtracks(text: str) -> int:
    """In a few steps, since a pattern is compiled anew for each."""
    return _BACKTRACKS_TIMES_BYTES >> max(8, len(text).bit_length() + 3 & ~3)


@lru_cache(256)
def _compiled(pattern: str, backtracks: int) -> jsonschema_rs.Draft202012Validator:
    # These could hide a repeat from `size`, as in (?x)a{ 999 }. JSON Schema's patterns have none of them.
    if re.search(r"\(\?[a-zA-Z0-9^-]*[xV]|\(\?#|\[:[^][]+:\]", pattern):
        raise ValueError("verbose mode, version flags, comments and POSIX classes are not supported")
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=backtracks, size_limit=_COMPILED_BYTES)
    strict = _LOOSE_HYPHEN.sub(lambda found: found["escape"] or r"\-", pattern)
    try:
        return jsonschema_rs.Draft202012Validator({"pattern": strict}, pattern_options=options)
    except jsonschema_rs.ValidationError:
        raise ValueError("it is malformed or too large") from None
