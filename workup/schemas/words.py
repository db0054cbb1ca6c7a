"""Finds where a quote of words may begin and end, in any script. Positions count code points.

The patterns run with `concurrent=False`, because releasing the GIL at every match is very slow beside a busy thread.
"""

from collections.abc import Iterator

import regex

# Unicode word boundaries, which keep "37.5" and "can't" whole and separate ideographs. A hyphen joins words, as in
# "non-tender".
_BOUNDARY = regex.compile(r"(?V1w)\b(?!(?<=\w)-\w)(?<!\w-(?=\w))")
_FLAG = regex.compile(r"\p{Regional_Indicator}{1,2}")
_LETTER = regex.compile(r"[\p{L}\p{N}]")

_NUMBER_WORD = r"""\b (?: zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve
    | half|hundred|thousand|million
    | (?:thir|four|fif|six|seven|eigh|nine)teen | (?:twen|thir|for|fif|six|seven|eigh|nine)ty
    | (?:third|quarter)s? ) \b"""
_HAN_DIGIT = "[〇零一二两兩三四五六七八九十百千万萬亿億半]"
_POINT = r"[.\u00B7\u066B\uFF0E]"
_SIGN = r"[\-+\u2010-\u2013\u2212\uFE63\uFF0B\uFF0D\u00B1]"
_RELATION = r"[<>\u2264-\u2267\u2A7D\u2A7E\uFF1C\uFF1E~\uFF5E\u2248\u2260]"
_COMPARATOR = rf"""(?: =? {_RELATION} (?: \s? (?:/|or)? \s? = )? | \+/?- | [\u2212\u00B1]
    | \b (?: (?: (?:no|not) \s++ )? (?:less|fewer|more|greater) \s++ than (?: \s++ or \s++ equal \s++ to )?
        | at \s++ (?:least|most) | up \s++ to | under | over | below | above | minus | point
        | negative (?= \s++ \d*+ \. \d ) )
    | 不?(?:[大小高低少多][于於](?:等[于於])?|超[过過]) | 至少 | [负負] | 零下 )"""
_NUMERAL = rf"(?: (?: {_POINT} | (?<!\S) , )? \p{{N}}++ | {_HAN_DIGIT}++ | {_NUMBER_WORD} )"
# What joins two numerals into one number, fraction, ratio or range.
_NUMERAL_JOINER = rf"""(?: [,:'\u2019\u066C点點]
    | (?: \s?+ [%\u00B0\p{{Latin}}]{{1,4}}? )?? \s*+ (?: [\-\u2010-\u2014\u2212~\u301C\uFF5E至到] | to\b ) \s*+
    | %? \s*+ (?: [/\u2044\u2215\uFF0F^*x\u00D7\u00B1] | \+/?- | 分之 | over | point | out \s++ of | and \s++ a ) \s*+
    | e
    | \s++ (?= \d{{3}} (?!\d) | \d{{1,2}} [/\u2044] \d (?!\d) | \p{{No}} | {_NUMBER_WORD} )
    | (?<= hundred|thousand ) \s++ and \s++
    | \s++ and \s++ (?= \d [/\u2044] \d | \p{{No}} ) )"""
_NUMBER = regex.compile(
    rf"""(?: {_COMPARATOR} \s*+ | \b between \s++ {_SIGN}? [\d.,]{{1,12}}+ \s++ and \s++ )?
    {_SIGN}? {_NUMERAL} (?: {_NUMERAL_JOINER}? {_SIGN}? {_NUMERAL} )*+
    (?: [%\u2030\uFF05] | \+{{1,4}}+ | 以[上下内] )?""",
    regex.VERBOSE | regex.IGNORECASE,
)


def has_word(text: str) -> bool:
    return bool(_LETTER.search(text, concurrent=False))


def boundaries(text: str) -> Iterator[int]:
    """In order: both ends of the text, and each word boundary that is not inside a number."""
    # At each flag emoji, `regex` counts all the flags before it, which takes quadratic time. So flags are replaced by a
    # symbol and a joiner, which have the same boundaries.
    plain = _FLAG.sub(lambda flag: "#\u200d"[: len(flag[0])], text, concurrent=False)
    numbers = (number.span() for number in _NUMBER.finditer(text, concurrent=False))
    start = end = 0
    yield 0
    for boundary in _BOUNDARY.finditer(plain, concurrent=False):
        at = boundary.start()
        while end <= at < len(text):
            start, end = next(numbers, (len(text), len(text)))
        if 0 < at <= start and at < len(text):
            yield at
    if text:
        yield len(text)
