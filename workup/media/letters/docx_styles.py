"""The DOCX formatting that changes what text means: list numbers, and hidden, struck-out or superscript text."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from workup.media.letters import symbols

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_LEVELS = 9
_ROMAN_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")


def is_on(switch: Any) -> bool:
    """Reads a boolean property. An element with no value means true."""
    return switch is not None and not {"0", "false", "off"}.intersection(switch.attrib.values())


def value_of(element: Any, *path: str) -> str | None:
    found = None if element is None else element.find("/".join(W + step for step in path))
    return None if found is None else found.get(f"{W}val")


class RunFormat(NamedTuple):
    font: str
    is_hidden: bool
    is_struck: bool
    is_raised: bool


class Styles:
    def __init__(self, root: Any) -> None:
        self._styles = {style.get(f"{W}styleId"): style for style in root.iter(f"{W}style")}

    def inherited(self, name: str | None) -> Iterator[Any]:
        """The named style, followed by the styles that it is based on."""
        seen: set[str | None] = {None}
        while name not in seen and name in self._styles:
            seen.add(name)
            yield self._styles[name]
            name = value_of(self._styles[name], "basedOn")

    def run_format(self, run: Any, paragraph: Any) -> RunFormat:
        names = value_of(run, "rPr", "rStyle"), value_of(paragraph, "pPr", "pStyle")
        owners = [run, *(style for name in names for style in self.inherited(name))]
        # The nearest setting wins.
        found = {each.tag: each for owner in reversed(owners) for each in owner.iterfind(f"{W}rPr/{W}*")}
        fonts, alignment = found.get(f"{W}rFonts"), found.get(f"{W}vertAlign")
        return RunFormat(
            font="" if fonts is None else fonts.get(f"{W}ascii", ""),
            is_hidden=is_on(found.get(f"{W}vanish")),
            is_struck=is_on(found.get(f"{W}strike")) or is_on(found.get(f"{W}dstrike")),
            is_raised=alignment is not None and alignment.get(f"{W}val") == "superscript",
        )


class Numbering:
    """Computes list numbers, which Word does not store. It must be given the paragraphs in order."""

    def __init__(self, root: Any, styles: Styles) -> None:
        self._styles = styles
        self._lists = {each.get(f"{W}numId"): each for each in root if each.tag == f"{W}num"}
        self._abstract_lists = {each.get(f"{W}abstractNumId"): each for each in root if each.tag == f"{W}abstractNum"}
        # Lists with the same abstract numbering share a counter for each level, unless a list restarts it.
        self._counts: defaultdict[str | None, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str | None, int]] = set()

    def next_label(self, paragraph: Any) -> str | None:
        """Such as "2.1" or "•". None if the paragraph is in no list."""
        owners = [paragraph, *self._styles.inherited(value_of(paragraph, "pPr", "pStyle"))]
        name, depth = (
            next(filter(None, (value_of(owner, "pPr", "numPr", key) for owner in owners)), None)
            for key in ("numId", "ilvl")
        )
        if (listed := self._lists.get(name)) is None:
            return None
        level, counts = int(depth or 0), self._counts[value_of(listed, "abstractNumId")]
        restart = value_of(listed.find(f"{W}lvlOverride[@{W}ilvl='{level}']"), "startOverride")
        if restart and (name, level) not in self._begun:
            counts[level] = int(restart)
        else:
            counts[level] = counts[level] + 1 if level in counts else int(self._setting(listed, level, "start") or 1)
        self._begun.add((name, level))
        for deeper in range(level + 1, _LEVELS):
            counts.pop(deeper, None)
        label, indent = self._setting(listed, level, "lvlText") or "", "  " * min(level, _LEVELS)
        if self._setting(listed, level, "numFmt") == "bullet":
            font = self._level(listed, level).find(f"{W}rPr/{W}rFonts")
            sign = symbols.to_unicode(label, "" if font is None else font.get(f"{W}ascii", ""))
            # A box, tick or cross carries meaning, so it is kept. Any other bullet becomes a plain one.
            return indent + (sign if sign in tuple("☐☑☒✓✔✗✘") else "•")
        for each in range(min(level + 1, _LEVELS)):
            number = counts.get(each, int(self._setting(listed, each, "start") or 1))
            label = label.replace(f"%{each + 1}", _format_number(number, self._setting(listed, each, "numFmt") or ""))
        return indent + label if label else None

    def _level(self, listed: Any, level: int) -> Any:
        path = f"{W}lvl[@{W}ilvl='{level}']"
        own, abstract_list = (
            listed.find(f"{W}lvlOverride/{path}"),
            self._abstract_lists.get(value_of(listed, "abstractNumId")),
        )
        return abstract_list.find(path) if own is None and abstract_list is not None else own

    def _setting(self, listed: Any, level: int, key: str) -> str | None:
        return value_of(self._level(listed, level), key)


def _format_number(number: int, form: str) -> str:
    if form.endswith("Letter") and 0 < number <= 26:
        text = chr(ord("a") + number - 1)
    elif form.endswith("Roman") and 0 < number < 40:
        text = "x" * (number // 10) + _ROMAN_UNITS[number % 10]
    else:
        text = "" if form == "none" else str(number)
    return text.upper() if form.startswith("upper") else text
