"""A schema's regular expressions: size limits, matching with bounded work, and relaxed forms for the grammar."""

import re
from functools import lru_cache

import jsonschema_rs

# Compiling expands counted repeats, so (a{999}){999} would take gigabytes without this limit.
MAX_EXPANDED_SIZE = 50_000
# A class such as \p{L} compiles to as much as this many plain characters.
_UNICODE_CLASS_SIZE = 20
_COMPILED_BYTES = 128 << 20
# Only look-around and back-references backtrack. Each backtrack may cost a pass over the text, so a longer text is
# allowed fewer of them.
_BACKTRACKS_TIMES_BYTES = 1 << 27

_TOKEN = re.compile(
    r"\\[pP]\{[\w=^ -]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]?|"
    r"\{(?P<least>\d+)(?:,\d*)?\}|\((?:\?<?[=!])?|.",
    re.DOTALL,
)
# A hyphen next to a character class, as in [\w-.]. Browsers read it as a literal hyphen.
_LOOSE_HYPHEN = re.compile(r"-(?=\\[wds])|(?<=\\[wds])-|(?P<escape>\\.)", re.IGNORECASE)


class WorkLimitExceeded(Exception):
    pass


def expanded_size(pattern: str) -> int:
    """The pattern's approximate length with counted repeats expanded. Counting stops once it is over the limit."""
    groups, last = [0], 0
    for part in _TOKEN.finditer(pattern):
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
        if groups[-1] > MAX_EXPANDED_SIZE:
            break
    return sum(groups)


def check(pattern: str) -> None:
    """Raises ValueError for a pattern that is malformed or too large."""
    _compiled(pattern, _backtrack_limit(""))


def matches(pattern: str, text: str) -> bool:
    error = next(_compiled(pattern, _backtrack_limit(text)).iter_errors(text), None)
    if error and not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
        raise WorkLimitExceeded
    return error is None


def without_assertions(pattern: str) -> str:
    """The pattern without look-around and word boundaries. It matches everything that the original matches."""
    kept, depth = [], 0
    for part in (found[0] for found in _TOKEN.finditer(pattern)):
        if depth or part.startswith("(?"):
            depth += part.startswith("(") - (part == ")")
        elif part not in (r"\b", r"\B"):
            kept.append(part)
    return "".join(kept)


def without_repeat_maximums(pattern: str) -> str:
    return _TOKEN.sub(lambda part: f"{{{part['least']},}}" if part["least"] else part[0], pattern)


def clear_caches() -> None:
    _compiled.cache_clear()


def _backtrack_limit(text: str) -> int:
    """The backtrack limit for this text. It takes only a few values, since each one means compiling a pattern again."""
    return _BACKTRACKS_TIMES_BYTES >> max(8, len(text).bit_length() + 3 & ~3)


@lru_cache(256)
def _compiled(pattern: str, backtracks: int) -> jsonschema_rs.Draft202012Validator:
    # These could hide a repeat from `expanded_size`, as in (?x)a{ 999 }. JSON Schema's patterns have none of them.
    if re.search(r"\(\?[a-zA-Z0-9^-]*[xV]|\(\?#|\[:[^][]+:\]", pattern):
        raise ValueError("verbose mode, version flags, comments and POSIX classes are not supported")
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=backtracks, size_limit=_COMPILED_BYTES)
    strict = _LOOSE_HYPHEN.sub(lambda found: found["escape"] or r"\-", pattern)
    try:
        return jsonschema_rs.Draft202012Validator({"pattern": strict}, pattern_options=options)
    except jsonschema_rs.ValidationError:
        raise ValueError("it is malformed or too large") from None
