"""Reads the rows of JSON Lines or a JSON array. People mix up the two suffixes, so the content decides which it is."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from workup.datasets.records import InputRow
from workup.errors import SetupError
from workup.system import column_name, is_code_fence, numbered_lines, strip_code_fence

# In characters. A row may hold media: by default the API accepts 50 MB, which is a third more in base64.
MAX_LINE_LENGTH = 72_000_000
# In bytes, for a file that must be read into memory whole.
MAX_DOCUMENT_BYTES = 500_000_000

# An array, or indented objects.
_OPENS_AS_DOCUMENT = re.compile(r"\ufeff?\s*(```\w*\s*)?(\[|\{[ \t]*\n)")
_BETWEEN_ROWS = re.compile(r"[\s,]*")


class _PairCountingDict(dict[str, Any]):
    """Counts its pairs so that a duplicate key can be detected. A plain dict would silently keep the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.size = len(pairs)


# Python writes NaN for a data frame's empty cell.
_OPTIONS: dict[str, Any] = {"object_pairs_hook": _PairCountingDict, "parse_constant": lambda name: None}


def read_json_rows(path: Path, file: IO[str]) -> Iterator[InputRow]:
    is_document = _OPENS_AS_DOCUMENT.match(file.read(4096))
    file.seek(0)
    return _read_document(path, file) if is_document else _read_lines(path, file)


def _read_lines(path: Path, file: IO[str]) -> Iterator[InputRow]:
    for number, line in numbered_lines(path, file, MAX_LINE_LENGTH):
        if line.strip() and not is_code_fence(line):
            try:
                yield _record(number, json.loads(line.strip(), **_OPTIONS))
            except (ValueError, RecursionError) as error:
                yield InputRow(number, problem=_describe_error(error))


def _read_document(path: Path, file: IO[str]) -> Iterator[InputRow]:
    """A syntax error stops the whole file, since there is no way to tell where the next row starts."""
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise SetupError(
            f"{path} is over {MAX_DOCUMENT_BYTES // 10**6} MB. Save it as JSON Lines, with one row a line."
        )
    text = strip_code_fence(file.read().removeprefix("\ufeff")).rstrip()
    start, end, line = 0, len(text), 1
    try:
        if text.lstrip().startswith("["):
            json.loads(text)
            start, end = text.index("[") + 1, end - 1
        # `json.loads` gives no line numbers, so the rows are decoded one at a time.
        decoder, counted = json.JSONDecoder(**_OPTIONS), 0
        while (gap := _BETWEEN_ROWS.match(text, start)) and gap.end() < end:
            line, counted = line + text.count("\n", counted, gap.end()), gap.end()
            value, start = decoder.raw_decode(text, counted)
            yield _record(line, value)
    except (ValueError, RecursionError) as error:
        place = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else path
        raise SetupError(f"{place}: {_describe_error(error)}.") from None


def _record(line: int, value: Any) -> InputRow:
    if not isinstance(value, _PairCountingDict):
        return InputRow(line, problem='not a JSON object, such as {"prompt": "..."}')
    return InputRow(line, value, "a key appears twice" if len(set(map(column_name, value))) < value.size else None)


def _describe_error(error: Exception) -> str:
    """The parser's own message is safe to show, since it does not quote the text."""
    if not isinstance(error, json.JSONDecodeError):
        return "not JSON: too deep, or too long a number"
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not rest:
        return "not JSON: a bracket is not closed"
    if rest.startswith(("//", "/*", "#")):
        return "not JSON, which allows no comments. Remove it"
    if (before.endswith(",") and rest[0] in "]}") or rest == ",":
        return "not JSON, which allows no comma after the last item. Remove it"
    return f"not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
