"""Where a text's sentences begin and end. Positions count code points.

A negation that is lost is worse than a long quote, so a sentence ends only on evidence, and needs more of it near a
negation. A line break alone is no evidence, since a text may be hard-wrapped, and nor is a capital among capitals.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property

import regex

from workup.schemas import cues
from workup.schemas.words import has_word


def _pattern(source: str) -> regex.Pattern[str]:
    return regex.compile(source, regex.VERBOSE | regex.V1)


# Where a sentence could end or a list begin: a mark with the space after it, or a line break.
_GAP = _pattern(r"""
    (?P<mark> [\p{Sentence_Terminal}:\uFF1A] ) (?: [\p{Pe}\p{Pf}"'*_]*+ (?P<space> \s++ ) )
    | (?P<mark> [\p{Sentence_Terminal}--[.!?\uFF0E]] | \uFF1A ) (?! \p{Sentence_Terminal} ) [\p{Pe}\p{Pf}]*+ (?P<space>)
    | (?P<mark>) (?P<space> [\r\n] \s*+ )
""")
_COLONS = (":", "\uff1a")
_LAST_WORD = _pattern(r"(?r) (?P<word> [\p{L}\p{M}\p{N}]*+ )")
_NEXT_WORD = _pattern(r"[\p{Ps}\p{Pi}\"'*]{0,3}+ (?P<word> [\p{L}\p{M}\p{N}]{0,30}+ ) (?P<whole> [ ,'\u2019] )?")
_WHOLE_WORD = _pattern(rf"(?r) {cues.WHOLE_WORD}")
_SURE_END = _pattern(rf"[.!?] \s (?<= (?: {cues.WHOLE_WORD} | \s ) [.!?] \s ) | \u3002 | \n \h*+ \r? \n")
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
# Within a list: the mark of a further item, the label of what follows the list, or the end of a paragraph or turn.
_IN_LIST = _pattern(rf"""
    (?P<item> (?<= [\s\p{{P}}] ) {_ORDINAL.format("[0-9]{1,2} | [a-hA-H]")}
        | (?<= [\r\n\p{{Sentence_Terminal}}] \s{{0,16}} ) (?: {_ITEM.pattern} ) )
    | (?P<label> (?<= \p{{Sentence_Terminal}} \h? \r? \n ) {_NAME} )
    | \n \h*+ \r? \n \s*+
    | \n (?= {_SPEAKER.pattern} )
""")
_DENIAL = _pattern(rf"{cues.DENIAL} \h? (?: [.!;\r\n] | $ )")
_ANSWER = _pattern(rf"{cues.ANSWER} \b")
_ANSWERED_FIELD = _pattern(rf"[^:\n]{{1,80}}+ : \h*+ {cues.ANSWER} \.? \s*+")

# In characters: how far a negation counts, and how much of a line is read.
_REACH, _WIDEST = 200, 400
# A heading, or an item with no mark, is shorter than the first. An item that is longer than the second is prose.
_SHORT, _LONG = 60, 200


def sentences(text: str, checkpoint: Callable[[], None] = lambda: None) -> Iterator[tuple[int, int]]:
    """Without the space around them. `checkpoint` is called often, and may raise to stop the work."""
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
    """A place where a sentence could end, and what stands on either side of it."""

    def __init__(self, match: regex.Match[str]) -> None:
        self.text, self.start, self.end = match.string, match.start(), match.end()
        self.mark, space = match["mark"], match["space"]
        self.line_breaks = space.count("\n") or space.count("\r")
        self.is_closed = self.end - self.start > len(self.mark) + len(space)
        self.before = self.text[max(0, self.start - _SHORT) : self.start]
        self.before = self.before if self.mark else self.before.rstrip(" \t*_")
        last, following = _LAST_WORD.match(self.before, concurrent=False), self.leads_to(_NEXT_WORD)
        assert last and following
        self.last_word, self.next_word = last["word"].lower(), following["word"]
        self.opener = self.next_word.lower() if following["whole"] else ""

    def leads_to(self, pattern: regex.Pattern[str]) -> regex.Match[str] | None:
        return pattern.match(self.text, self.end, concurrent=False)

    @cached_property
    def lines(self) -> tuple[str, str]:
        """The line so far, and the rest of the line on which the text goes on."""
        before = self.text[max(0, self.start - _WIDEST) : self.start].rpartition("\n")[2] + self.mark
        return before.rstrip(), self.text[self.end : self.end + _WIDEST].partition("\n")[0].rstrip()

    def is_early_break(self, width: int) -> bool:
        """Whether the next word would have fitted with ease, so that wrapping at that width did not end the line."""
        line, following = self.lines
        return bool(self.line_breaks) and len(line) + len(following.partition(" ")[0]) + 4 < 0.8 * width

    @property
    def parts_turns_or_answers(self) -> bool:
        """It comes before a line such as "[patient] no", or between two such as "Fever: no"."""
        if not self.line_breaks:
            return False
        answered = (_ANSWERED_FIELD.fullmatch(line, concurrent=False) for line in self.lines)
        return bool(self.leads_to(_SPEAKER)) or all(answered)

    @property
    def is_unfinished(self) -> bool:
        return self.last_word in cues.UNFINISHED or self.before.endswith(tuple(",;(/&-\u3001\uff0c\uff1b"))

    @property
    def follows_abbreviation(self) -> bool:
        word = self.last_word
        if self.before.endswith("\n"):
            # A narrow wrap parted the period from its word, which may be any.
            return True
        if word.isdecimal():
            # The number of an item.
            return len(word) < 3 and not self.before[: -len(word)].rstrip(" \t")[-1:].strip()
        return word in cues.ABBREVIATIONS or (len(word) == 1 and word != word.upper())

    @property
    def follows_whole_word(self) -> bool:
        word = self.last_word
        if word.isdecimal():
            return len(word) > 2 or not self.before[: -len(word)][-1:].isspace()
        if not word:
            # Not an ellipsis. Transcripts put a space before the period.
            return not self.before.rstrip().endswith(".") and self.text[self.end : self.end + 1] != "."
        return bool(_WHOLE_WORD.match(word, concurrent=False)) or not _CASED.search(word, concurrent=False)

    @property
    def leads_to_capital(self) -> bool:
        """Neither an acronym nor a word among capitals counts."""
        word = self.next_word
        return word[:1].isupper() and (word[1:].islower() or (len(word) == 1 and not self.before.isupper()))


class _Splitter:
    """Takes a text's gaps in order."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._negations = [found.start() for found in cues.NEGATION.finditer(text, concurrent=False)]
        # If the text was wrapped, it was at this width or more. A single word may stick out.
        self._width = max((len(line) for line in text.split("\n") if " " in line.strip()), default=0)
        # Of the sentence so far.
        self.start = 0
        # Where the last marked item of the sentence's list begins.
        self._last_item = 0
        # The sentence's heading, under which items may have no marks, and whether that denies them.
        self._heading: _Gap | None = None
        self._denies = False

    def ends_at(self, match: regex.Match[str]) -> bool:
        if match.start() < self._last_item:
            return False
        gap = _Gap(match)
        if not gap.parts_turns_or_answers and (
            self._opens_list(gap) or self._is_between_items(gap) or not self._is_end(gap)
        ):
            return False
        self.start, self._heading, self._denies = gap.end, None, False
        return True

    def _has_negation(self, start: int, end: int) -> bool:
        return bisect_left(self._negations, start) < bisect_left(self._negations, end)

    def _leads_to_negation(self, gap: _Gap) -> bool:
        """As in "was ruled out", before the next sentence has surely ended."""
        if not self._has_negation(gap.end, gap.end + _REACH):
            return False
        negation = self._negations[bisect_left(self._negations, gap.end)]
        return not _SURE_END.search(self._text, gap.end, negation, concurrent=False)

    def _opens_list(self, gap: _Gap) -> bool:
        """Notes the heading, if this is the end of one. No sentence ends at a colon, with a list or without."""
        is_colon = gap.mark in _COLONS
        # A field's label has no share in what the field above it denies.
        line = gap.lines[0].lstrip() if is_colon and not gap.line_breaks else ""
        is_field = any(label.fullmatch(line, concurrent=False) for label in (_LABEL, _LABELLED_ITEM))
        denies = self._has_negation(max(self.start, gap.start - (len(line) if is_field else _SHORT)), gap.start)
        # Such as "He denies the following.", or "Negative for" on a line of its own.
        announces = is_colon or gap.last_word in ("following", "below")
        announces |= denies and not gap.mark and gap.is_unfinished and gap.start - self.start < _SHORT
        if announces and (denies or gap.line_breaks) and not self._denies:
            self._heading, self._denies = gap, denies
        if gap.leads_to(_FIRST_ITEM) and (announces or not gap.mark):
            self._denies |= denies or (announces and self._has_negation(self.start, gap.start))
            is_title = not (announces or self._denies)
            if not (is_title and gap.leads_to(_LABELLED_ITEM)):
                self._last_item = self._find_last_item(gap.end, is_title)
                return True
        return is_colon

    def _find_last_item(self, first: int, is_title: bool) -> int:
        """A list that denies nothing ends where it turns to prose, and under a mere title, where it turns to fields."""
        last = first
        for found in _IN_LIST.finditer(self._text, first, concurrent=False):
            if not self._denies and (found["label"] or found.start() - last > _LONG):
                break
            if found["item"]:
                if is_title and _LABELLED_ITEM.match(self._text, found.start(), concurrent=False):
                    break
                last = found.end()
            elif not (found["label"] or _ITEM.match(self._text, found.end(), concurrent=False)):
                break
        return last

    def _is_between_items(self, gap: _Gap) -> bool:
        """Of a list whose items have no marks."""
        if not self._heading or gap.opener in (*cues.SUBJECTS, "the", "patient"):
            return False
        if gap.line_breaks > 1:
            is_spaced = self._denies and self._heading.line_breaks > 1
            return is_spaced and max(map(len, gap.lines)) < _SHORT and not gap.leads_to(_LABEL)
        return self._denies or bool(gap.line_breaks and not gap.leads_to(_LABEL))

    def _is_end(self, gap: _Gap) -> bool:
        if gap.leads_to(_ANSWER if gap.mark in ("?", "\uff1f") else _DENIAL) and gap.line_breaks < 2:
            return False
        # A capital after a mark is good evidence, which a distant negation does not outweigh.
        since = max(self.start, gap.start - _REACH) if gap.mark and gap.leads_to_capital else self.start
        negated = self._has_negation(since, gap.start)
        near_negation = negated or self._leads_to_negation(gap)
        if negated and gap.next_word.lower() in cues.CONNECTIVES and not gap.leads_to_capital:
            return False
        return (self._ends_at_mark if gap.mark else self._ends_at_line_break)(gap, negated, near_negation)

    def _ends_at_mark(self, gap: _Gap, negated: bool, near_negation: bool) -> bool:
        if gap.line_breaks > 1 or gap.mark not in ".!?" or self._leads_to_field(gap, near_negation):
            return True
        is_lower = gap.next_word[:1].islower()
        if (gap.mark == "." and gap.follows_abbreviation) or (
            negated and is_lower and self._text[self.start].isupper()
        ):
            return False
        if gap.opener in (cues.CAPITALISED_OPENERS if gap.leads_to_capital else cues.OPENERS) or (
            not near_negation and (gap.leads_to_capital or (gap.line_breaks and gap.leads_to(_ITEM)))
        ):
            return True
        if gap.mark == ".":
            return gap.follows_whole_word and not (gap.is_closed and is_lower)
        # "No ? pneumonia" and "no fever (!) or chills" go on.
        return not (gap.is_closed or gap.before.rstrip().lower().endswith(("no", "not"))) or gap.leads_to_capital

    def _ends_at_line_break(self, gap: _Gap, negated: bool, near_negation: bool) -> bool:
        if gap.is_unfinished:
            return False
        if gap.line_breaks > 1:
            return not (negated and gap.next_word[:1].islower())
        return self._leads_to_field(gap, near_negation)

    def _leads_to_field(self, gap: _Gap, near_negation: bool) -> bool:
        """A line such as "Pulse: 80", unless wrapping may have parted its first words from a negation."""
        if not (gap.line_breaks and (gap.leads_to(_LABEL) or (gap.mark and gap.leads_to(_LABELLED_ITEM)))):
            return False
        if not gap.mark and gap.lines[0].strip().isalpha():
            # One word is the field's heading, or a part of a word that a narrow wrap has split.
            return False
        return (not near_negation and gap.next_word[:1].isupper()) or gap.is_early_break(self._width)
