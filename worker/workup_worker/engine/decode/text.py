"""Incremental detokenisation. The streamed pieces join to the whole text, and the work for each token is constant."""

import codecs
import re

# While stop strings are searched for, a surrogate stands in for each control token, because no real text has one.
_FIRST_SURROGATE = 0xD800
_SURROGATES = re.compile("[\ud800-\udfff]")


class TextStream:
    """Holds back what may yet change: half a character, the start of a stop string, and trailing space."""

    def __init__(self, stop: list[str], strip: bool) -> None:
        self._stop = [string for string in stop if string]
        self._strip = strip
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._run = bytearray()
        self._held = ""
        self._spaces: list[str] = []
        self._pieces: list[str] = []
        self._taken = 0
        self._surrogates: dict[str, str] = {}
        self.stopped = False

    def feed(self, data: bytes, *, in_run: bool = False) -> None:
        """`in_run` marks a byte-fallback token.

        Tokenizers decode consecutive ones together, so all are valid or none is.
        """
        if in_run:
            self._run += data
        elif data:
            self._add(self._end_run() + self._decoder.decode(data))

    def feed_control(self, name: str) -> None:
        """A control token writes nothing, but a stop string may hold its name."""
        if name and name not in self._surrogates and any(name in string for string in self._stop):
            mark = self._surrogates[name] = chr(_FIRST_SURROGATE + len(self._surrogates))
            self._stop += [string.replace(name, mark) for string in self._stop if name in string]
        if name in self._surrogates:
            self._add(self._surrogates[name])

    def finish(self) -> str:
        """Flushes what was held back, and returns the whole text."""
        self._add(self._end_run() + self._decoder.decode(b"", final=True))
        self._emit(self._held)
        self._held = ""
        return "".join(self._pieces)

    def take(self) -> str:
        """Returns the text that is new since the last call."""
        start, self._taken = self._taken, len(self._pieces)
        return "".join(self._pieces[start:])

    def _end_run(self) -> str:
        run, self._run = self._run, bytearray()
        try:
            return run.decode()
        except UnicodeDecodeError:
            return "\ufffd" * len(run)

    def _add(self, new: str) -> None:
        if self.stopped:
            return
        text = self._held + new
        # The stop string that ends first wins, so the result does not depend on where tokens end.
        found = [(at + len(string), at) for string in self._stop if (at := text.find(string)) >= 0]
        if found:
            self.stopped, end = True, min(found)[1]
        else:
            end = min((_prefix_start(text, string) for string in self._stop), default=len(text))
        self._held = "" if self.stopped else text[end:]
        self._emit(text[:end])

    def _emit(self, text: str) -> None:
        text = _SURROGATES.sub("", text) if self._surrogates else text
        if self._strip:
            text = text if self._pieces else text.lstrip()
            if not (body := text.rstrip()):
                self._spaces.append(text)
                return
            text, self._spaces = "".join(self._spaces) + body, [text[len(body) :]]
        if text:
            self._pieces.append(text)


def _prefix_start(text: str, string: str) -> int:
    """Returns the start of the longest suffix of `text` that is a prefix of `string`."""
    at = max(len(text) - len(string), -1)
    while (at := text.find(string[0], at + 1)) >= 0:
        if string.startswith(text[at:]):
            return at
    return len(text)
