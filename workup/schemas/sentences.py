"""Splits a text into sentences. Positions count code points.

Separating a finding from its negation is worse than a long quote. So a sentence ends only where there is evidence of an
ending, and more evidence is needed near a negation. A line break alone is not evidence, since the text may be
hard-wrapped. Nor is a capital letter in text that is all capitals.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property

import regex

from workup.schemas import sentence_cues
from workup.schemas.words import has_word


def _pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.VERBOSE | regex.V1)


# Where a sentence could end or a list begin: punctuation with the space after it, or a line break.
_GAP = _pattern(r"""
    (?P<mark> [\p{Sentence_Terminal}:\uFF1A] ) (?: [\p{Pe}\p{Pf}"'*_]*+ (?P<space> \s++ ) )
    | (?P<mark> [\p{Sentence_Terminal}--[.!?\uFF0E]] | \uFF1A ) (?! \p{Sentence_Terminal} ) [\p{Pe}\p{Pf}]*+ (?P<space>)
    | (?P<mark>) (?P<space> [\r\n] \s*+ )
""")
_COLONS = (":", "\uff1a")
_LAST_WORD = _pattern(r"(?r) (?P<word> [\p{L}\p{M}\p{N}]*+ )")
_NEXT_WORD = _pattern(r"[\p{Ps}\p{Pi}\"'*]{0,3}+ (?P<word> [\p{L}\p{M}\p{N}]{0,30}+ ) (?P<whole> [ ,'\u2019] )?")
_WHOLE_WORD = _pattern(rf"(?r) {sentence_cues.WHOLE_WORD}")
_CERTAIN_END = _pattern(rf"[.!?] \s (?<= (?: {sentence_cues.WHOLE_WORD} | \s ) [.!?] \s ) | \u3002 | \n \h*+ \r? \n")
_CASED = _pattern(r"[\p{Cased}\p{N}]")

_BULLET = r"(?: [\-*+\u2013\u2014] \h | [\u00B7\u2022\u2023\u2043\u25A0-\u25FF\u2610-\u2612\u30FB\uF0A7\uF0B7] )"
_ORDINAL = r"(?: [(\uFF08]? (?: {} ) (?: [.)] \s | [\uFF09\u3001] ) | [\u2460-\u2473] )"
_ANY_ORDINAL = _ORDINAL.format(r"\d{1,2} | [a-zA-Z] | [ivx]{2,4} | [IVX]{2,4}")
_FIRST_ITEM = _pattern(rf"{_BULLET} | {_ORDINAL.format('[1aAiI]')} | - \p{{L}}")
_ITEM = _pattern(rf"{_BULLET} | {_ANY_ORDINAL} | - \p{{L}}")
_NAME = r"\**+ \p{L} [\p{L}\p{M}\p{N}/&()'\-]{0,30}+ (?: \h [\p{L}\p{M}\p{N}/&()'\-]{1,30}+ ){0,4}+ \**+ [:\uFF1A]"
_LABEL = _pattern(rf"{_NAME} (?!\d)")
_LABELLED_ITEM = _pattern(rf"(?: {_BULLET} | {_ANY_ORDINAL} ) \h*+ {_NAME}")
_SPEAKER = _pattern(r"\[ (?i: doctor|patient|nurse|clinician|speaker ) [\w\ ]{0,12}+ \]")
# Inside a list: the marker of the next item, a label that follows the list, or the end of a paragraph or turn.
_IN_LIST = _pattern(rf"""
    (?P<item> (?<= [\s\p{{P}}] ) {_ORDINAL.format("[0-9]{1,2} | [a-hA-H]")}
        | (?<= [\r\n\p{{Sentence_Terminal}}] \s{{0,16}} ) (?: {_ITEM.pattern} ) )
    | (?P<label> (?<= \p{{Sentence_Terminal}} \h? \r? \n ) {_NAME} )
    | \n \h*+ \r? \n \s*+
    | \n (?= {_SPEAKER.pattern} )
""")
_DENIAL = _pattern(rf"{sentence_cues.DENIAL} \h? (?: [.!;\r\n] | $ )")
_ANSWER = _pattern(rf"{sentence_cues.ANSWER} \b")
_ANSWERED_FIELD = _pattern(rf"[^:\n]{{1,80}}+ : \h*+ {sentence_cues.ANSWER} \.? \s*+")

# In characters: how far a negation applies, and how much of a line is examined.
_NEGATION_SCOPE, _MAX_LINE = 200, 400
# In characters: a heading or an unmarked item is shorter than the first, and an item longer than the second is prose.
_MAX_HEADING, _MAX_ITEM = 60, 200


def sentences(text: str, checkpoint: Callable[[], None] = lambda: None) -> Iterator[tuple[int, int]]:
    """Each sentence's start and end, without surrounding space.

    `checkpoint` is called often, and may raise to cancel.
    """
    splitter = _Splitter(text)
    for gap in _GAP.finditer(text, concurrent=False):
        checkpoint()
        start = splitter.start
        if splitter.ends_at(gap):
            yield from _trimmed(text, start, gap.end())
    yield from _trimmed(text, splitter.start, len(text))


def _trimmed(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    if has_word(sentence := text[start:end]):
        yield end - len(sentence.lstrip()), start + len(sentence.rstrip())


class _Gap:
    """A candidate sentence boundary, with the text on either side of it."""

    def __init__(self, match: regex.Match[str]) -> None:
        self.text, self.start, self.end = match.string, match.start(), match.end()
        self.mark, space = match["mark"], match["space"]
        self.line_breaks = space.count("\n") or space.count("\r")
        self.is_closed = self.end - self.start > len(self.mark) + len(space)
        self.before = self.text[max(0, self.start - _MAX_HEADING) : self.start]
        self.before = self.before if self.mark else self.before.rstrip(" \t*_")
        last, following = _LAST_WORD.match(self.before, concurrent=False), self.precedes(_NEXT_WORD)
        assert last and following
        self.last_word, self.next_word = last["word"].lower(), following["word"]
        self.opener = self.next_word.lower() if following["whole"] else ""

    def precedes(self, pattern: regex.Pattern[str]) -> regex.Match[str] | None:
        return pattern.match(self.text, self.end, concurrent=False)

    @cached_property
    def lines(self) -> tuple[str, str]:
        """The line before the gap, and the rest of the line after it."""
        before = self.text[max(0, self.start - _MAX_LINE) : self.start].rpartition("\n")[2] + self.mark
        return before.rstrip(), self.text[self.end : self.end + _MAX_LINE].partition("\n")[0].rstrip()

    def is_early_break(self, width: int) -> bool:
        """Whether the next word would easily have fitted in `width`, so that wrapping did not cause the line break."""
        line, following = self.lines
        return bool(self.line_breaks) and len(line) + len(following.partition(" ")[0]) + 4 < 0.8 * width

    @property
    def separates_turns_or_answers(self) -> bool:
        """Whether the gap comes before a line such as "[patient] no", or between two lines such as "Fever: no"."""
        if not self.line_breaks:
            return False
        answered = (_ANSWERED_FIELD.fullmatch(line, concurrent=False) for line in self.lines)
        return bool(self.precedes(_SPEAKER)) or all(answered)

    @property
    def is_unfinished(self) -> bool:
        return self.last_word in sentence_cues.CONTINUATION_WORDS or self.before.endswith(
            tuple(",;(/&-\u3001\uff0c\uff1b")
        )

    @property
    def follows_abbreviation(self) -> bool:
        word = self.last_word
        if self.before.endswith("\n"):
            # Wrapping separated the period from its word, which may have been an abbreviation.
            return True
        if word.isdecimal():
            # A short number at the start of a line numbers a list item.
            return len(word) < 3 and not self.before[: -len(word)].rstrip(" \t")[-1:].strip()
        return word in sentence_cues.ABBREVIATIONS or (len(word) == 1 and word != word.upper())

    @property
    def follows_whole_word(self) -> bool:
        word = self.last_word
        if word.isdecimal():
            return len(word) > 2 or not self.before[: -len(word)][-1:].isspace()
        if not word:
            # Transcripts put a space before the period, so this ends a sentence unless it is part of an ellipsis.
            return not self.before.rstrip().endswith(".") and self.text[self.end : self.end + 1] != "."
        return bool(_WHOLE_WORD.match(word, concurrent=False)) or not _CASED.search(word, concurrent=False)

    @property
    def precedes_capital(self) -> bool:
        """An acronym does not count, and nor does a word in text that is all capitals."""
        word = self.next_word
        return word[:1].isupper() and (word[1:].islower() or (len(word) == 1 and not self.before.isupper()))


class _Splitter:
    """Decides whether each gap ends a sentence. It must be given a text's gaps in order."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._negations = [found.start() for found in sentence_cues.NEGATION.finditer(text, concurrent=False)]
        # If the text was hard-wrapped, the width was at least this. Lines of one word are ignored, as they may
        # overflow.
        self._width = max((len(line) for line in text.split("\n") if " " in line.strip()), default=0)
        # Where the current sentence starts.
        self.start = 0
        # Where the last bulleted or numbered item of the current sentence's list begins.
        self._last_item = 0
        # The current sentence's heading, whose items may have no bullets, and whether the heading negates them.
        self._heading: _Gap | None = None
        self._heading_negates = False

    def ends_at(self, match: regex.Match[str]) -> bool:
        if match.start() < self._last_item:
            return False
        gap = _Gap(match)
        if not gap.separates_turns_or_answers and (
            self._opens_list(gap) or self._is_between_items(gap) or not self._is_end(gap)
        ):
            return False
        self.start, self._heading, self._heading_negates = gap.end, None, False
        return True

    def _has_negation(self, start: int, end: int) -> bool:
        return bisect_left(self._negations, start) < bisect_left(self._negations, end)

    def _precedes_negation(self, gap: _Gap) -> bool:
        """Whether a negation such as "was ruled out" follows, before the next sentence has certainly ended."""
        if not self._has_negation(gap.end, gap.end + _NEGATION_SCOPE):
            return False
        negation = self._negations[bisect_left(self._negations, gap.end)]
        return not _CERTAIN_END.search(self._text, gap.end, negation, concurrent=False)

    def _opens_list(self, gap: _Gap) -> bool:
        """Whether a list or a field's value follows, which continues the sentence. It also records the heading."""
        is_colon = gap.mark in _COLONS
        # A negation in the field above does not apply to this field's label.
        line = gap.lines[0].lstrip() if is_colon and not gap.line_breaks else ""
        is_field = any(label.fullmatch(line, concurrent=False) for label in (_LABEL, _LABELLED_ITEM))
        negates = self._has_negation(max(self.start, gap.start - (len(line) if is_field else _MAX_HEADING)), gap.start)
        # Such as "He denies the following.", or "Negative for" on a line of its own.
        announces = is_colon or gap.last_word in ("following", "below")
        announces |= negates and not gap.mark and gap.is_unfinished and gap.start - self.start < _MAX_HEADING
        if announces and (negates or gap.line_breaks) and not self._heading_negates:
            self._heading, self._heading_negates = gap, negates
        if gap.precedes(_FIRST_ITEM) and (announces or not gap.mark):
            self._heading_negates |= negates or (announces and self._has_negation(self.start, gap.start))
            is_title = not (announces or self._heading_negates)
            if not (is_title and gap.precedes(_LABELLED_ITEM)):
                self._last_item = self._find_last_item(gap.end, is_title)
                return True
        return is_colon

    def _find_last_item(self, first: int, is_title: bool) -> int:
        """A list that is not negated ends where prose begins.

        A list under a plain title also ends at a labelled item.
        """
        last = first
        for found in _IN_LIST.finditer(self._text, first, concurrent=False):
            if not self._heading_negates and (found["label"] or found.start() - last > _MAX_ITEM):
                break
            if found["item"]:
                if is_title and _LABELLED_ITEM.match(self._text, found.start(), concurrent=False):
                    break
                last = found.end()
            elif not (found["label"] or _ITEM.match(self._text, found.end(), concurrent=False)):
                break
        return last

    def _is_between_items(self, gap: _Gap) -> bool:
        """Whether the gap separates two items of a list that has no bullets or numbers."""
        if not self._heading or gap.opener in (*sentence_cues.SUBJECTS, "the", "patient"):
            return False
        if gap.line_breaks > 1:
            is_spaced = self._heading_negates and self._heading.line_breaks > 1
            return is_spaced and max(map(len, gap.lines)) < _MAX_HEADING and not gap.precedes(_LABEL)
        return self._heading_negates or bool(gap.line_breaks and not gap.precedes(_LABEL))

    def _is_end(self, gap: _Gap) -> bool:
        if gap.precedes(_ANSWER if gap.mark in ("?", "\uff1f") else _DENIAL) and gap.line_breaks < 2:
            return False
        # A capital after punctuation is strong evidence of an ending, so only a nearby negation counts against it.
        since = max(self.start, gap.start - _NEGATION_SCOPE) if gap.mark and gap.precedes_capital else self.start
        negated = self._has_negation(since, gap.start)
        near_negation = negated or self._precedes_negation(gap)
        if negated and gap.next_word.lower() in sentence_cues.CONNECTIVES and not gap.precedes_capital:
            return False
        return (self._ends_at_mark if gap.mark else self._ends_at_line_break)(gap, negated, near_negation)

    def _ends_at_mark(self, gap: _Gap, negated: bool, near_negation: bool) -> bool:
        if gap.line_breaks > 1 or gap.mark not in ".!?" or self._precedes_field(gap, near_negation):
            return True
        is_lower = gap.next_word[:1].islower()
        if (gap.mark == "." and gap.follows_abbreviation) or (
            negated and is_lower and self._text[self.start].isupper()
        ):
            return False
        if gap.opener in (
            sentence_cues.CAPITALISED_CLAUSE_OPENERS if gap.precedes_capital else sentence_cues.CLAUSE_OPENERS
        ) or (not near_negation and (gap.precedes_capital or (gap.line_breaks and gap.precedes(_ITEM)))):
            return True
        if gap.mark == ".":
            return gap.follows_whole_word and not (gap.is_closed and is_lower)
        # "No ? pneumonia" and "no fever (!) or chills" are each one sentence.
        return not (gap.is_closed or gap.before.rstrip().lower().endswith(("no", "not"))) or gap.precedes_capital

    def _ends_at_line_break(self, gap: _Gap, negated: bool, near_negation: bool) -> bool:
        if gap.is_unfinished:
            return False
        if gap.line_breaks > 1:
            return not (negated and gap.next_word[:1].islower())
        return self._precedes_field(gap, near_negation)

    def _precedes_field(self, gap: _Gap, near_negation: bool) -> bool:
        """Whether a line such as "Pulse: 80" follows, unless wrapping may have separated it from a negation."""
        if not (gap.line_breaks and (gap.precedes(_LABEL) or (gap.mark and gap.precedes(_LABELLED_ITEM)))):
            return False
        if not gap.mark and gap.lines[0].strip().isalpha():
            # A line of one word is the field's heading, or part of a word that wrapping has split.
            return False
        return (not near_negation and gap.next_word[:1].isupper()) or gap.is_early_break(self._width)
