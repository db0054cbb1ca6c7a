"""Escapes text so that it cannot become Markdown markup, and converts Markdown to XHTML."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

# A placeholder for a line break within a value. `resolve_line_breaks` replaces it once the whole line is known.
_BREAK = "\x1f"
_LINES = re.compile("\r\n|[\n\r\x0b\x0c\x85\u2028\u2029]")
# Characters that XML cannot hold, and the bidirectional overrides that would reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff\ufffe\uffff]")
# Markup anywhere in a line, including the bare addresses that GitHub's dialect turns into links.
_INLINE = re.compile(r"[\\`*\[\]|~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
# Not every Markdown reader accepts a backslash before `&` or `<`, so these become entities.
_ENTITIES = re.compile(r"&(?=#?\w*(?:;|$))|<(?![\d =])")
_LINE_START = re.compile(r"^(\d{1,9}(?=[.)](?:\s|$))|(?=[-+=>:]))")
_CONTAINERS = re.compile(r"(?:[ \t]*(?:>|(?:[-+*]|\d{1,9}[.)])(?=[ \t])))*[ \t]*")
# With no HTML, links or images, a note loads nothing and leads nowhere.
_PARSER = (
    MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).enable("table").disable(["link", "image", "autolink"])
).disable("reference")


@dataclass(frozen=True)
class Markdown:
    """Blocks that are already Markdown. It is not a `str`, so any string that a template derives from it is escaped."""

    text: str

    def __bool__(self) -> bool:
        return bool(self.text)

    def as_blocks(self) -> str:
        """Returns the blocks on lines of their own, for a template's output."""
        return f"\n\n{self.text}\n\n"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def escape(text: str) -> str:
    """Escapes text for Markdown. The document that contains it must then go through `resolve_line_breaks`."""
    return _BREAK.join(_escape_line(printable(line)) for line in _LINES.split(text.strip()))


def resolve_line_breaks(markdown: str) -> str:
    """Breaks the lines of each value so that they stay in its paragraph, list item, heading or table cell."""
    lines = []
    for line in markdown.split("\n"):
        opening = found[0] if (found := _CONTAINERS.match(line)) else ""
        if line[len(opening) :].startswith("#") or re.search(r"(?<!\\)\|", line):
            lines.append(line.replace(_BREAK, " "))
        else:
            lines.append(line.replace(_BREAK, "  \n" + re.sub(r"[^>\t]", " ", opening)))
    return re.sub(r"[ \t]*\n(?:[ \t]*\n)+", "\n\n", "\n".join(lines)).strip() + "\n"


def to_xhtml(markdown: str) -> str:
    return printable(_PARSER.render(markdown))


def _escape_line(line: str) -> str:
    words = line.strip(" \t")
    # Spaces at the start of a line would begin a block of code.
    indent = "\xa0" * (len(line.rstrip(" \t")) - len(words))
    words = _ENTITIES.sub(lambda found: "&amp;" if found[0] == "&" else "&lt;", words)
    return indent + _LINE_START.sub(r"\1\\", _INLINE.sub(r"\\\g<0>", words))
