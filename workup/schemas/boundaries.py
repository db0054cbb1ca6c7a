"""Where a text's words and sentences begin and end, in any script. Places count code points."""

import itertools

import regex

# Unicode's boundaries, which keep "37.5" and "can't" whole and part ideographs. A hyphen joins, as in "non-tender".
_WORD_BOUNDARY = regex.compile(r"(?V1w)\b(?!(?<=\w)-\w)(?<!\w-(?=\w))")
_ABBREVIATION = r"(?<!\b(?i:\p{Latin}|dr|mr|mrs|ms|prof|st|vs|approx|incl|esp|pt|hx|neg|pos))"
# Where it is in doubt, a sentence goes on: that keeps a "denies" with its symptom.
_SENTENCE_END = regex.compile(
    rf"""(?V1)
    (?: {_ABBREVIATION} \. | [\p{{Sentence_Terminal}}--\.] ) [\p{{Pe}}\p{{Pf}}"']* (?=\s)
    | [\p{{Sentence_Terminal}}--[.!?\uFF0E]]++ [\p{{Pe}}\p{{Pf}}]*
    | \n (?= \h* \r? \n )
    | (?<! [,;:] \h* \r? ) \n (?! \h* [\p{{Ll}}\-*\u2022] )
    """,
    regex.VERBOSE,
)
_LETTER = regex.compile(r"[\p{L}\p{N}]")


def has_word(text: str) -> bool:
    return bool(_LETTER.search(text))


def segments(text: str) -> list[str]:
    """Its words, and the spaces and marks between them. They join to the text."""
    places = sorted({0, len(text), *(found.start() for found in _WORD_BOUNDARY.finditer(text))})
    return [text[start:end] for start, end in itertools.pairwise(places)]


def sentences(text: str) -> list[tuple[int, int]]:
    """Without the space around them."""
    found = []
    for start, end in itertools.pairwise([0, *(each.end() for each in _SENTENCE_END.finditer(text)), len(text)]):
        if has_word(sentence := text[start:end]):
            found.append((end - len(sentence.lstrip()), start + len(sentence.rstrip())))
    return found
