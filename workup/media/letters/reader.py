"""Reads the letters among a request's attachments, for the API's check and for the worker's prompt."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence

from workup.errors import JobError, SetupError
from workup.media.letters.content import Content, plain, refusal, too_long
from workup.system import codec_name, read_text
from workup.types import Letter, MediaKind, Medium, Message, PageStart, letter_kinds, limits

# A busy machine may need much longer than the extractor's own limit, which counts processor time.
_WAIT_SECONDS = 120
# These codecs are for host names, and are very slow on a long text.
_NOT_FOR_FILES = ("idna", "punycode")
_NAME_IN_LOG = "An attachment"
_extractors = threading.BoundedSemaphore(4)


def read_letters(messages: Sequence[Message], taken: Sequence[MediaKind]) -> list[Letter]:
    """For a model that itself takes these kinds. Raises `JobError`, which names a file only by its number."""
    letters, length, kinds = [], 0, letter_kinds(taken)
    attached = [(turn, medium) for turn, message in enumerate(messages) for medium in message.media]
    for number, (turn, medium) in enumerate(attached, 1):
        if medium.kind not in kinds:
            continue
        try:
            content = _content(medium, data := medium.data)
            if (length := length + len(content.text) + sum(map(len, content.notes))) > limits.LETTER_CHARACTERS:
                raise too_long(limits.LETTER_CHARACTERS)
        except JobError as error:
            raise JobError(error.code, f"Attachment {number} ({medium.kind}) is refused: {error.message}.") from None
        letters.append(
            Letter(
                attachment=number,
                turn=turn,
                file=medium.name,
                sha256=hashlib.sha256(data).hexdigest(),
                text=content.text,
                pages=[PageStart(page=page, start=start) for page, start in content.pages],
                notes=content.notes,
            )
        )
    return letters


def _content(medium: Medium, data: bytes) -> Content:
    content = _decoded(data, medium.charset) if medium.kind == "text" else _extracted(medium.kind, data)
    if not content.text.strip():
        raise refusal("it has no text")
    return content


def _decoded(data: bytes, charset: str | None) -> Content:
    # No encoding takes more than four bytes for a character.
    if len(data) > 4 * (limits.LETTER_CHARACTERS + 1):
        raise too_long(limits.LETTER_CHARACTERS)
    try:
        encoding = charset and codec_name(charset)
        if encoding in _NOT_FOR_FILES:
            raise ValueError
        text = read_text(_NAME_IN_LOG, lambda: data, encoding=encoding)
        text.encode()
    except SetupError as error:
        cause = error.message.partition(": ")[2].rpartition(". Save")[0]
        raise refusal(f"{cause}, so save it as UTF-8 plain text, or state its encoding") from None
    except ValueError:
        raise refusal("its `charset` is not a known text encoding") from None
    if text.lstrip().startswith("{\\rtf"):
        raise refusal("it is rich text (RTF), so save it as DOCX or PDF")
    return Content(plain(text).strip("\n"))


def _extracted(kind: MediaKind, data: bytes) -> Content:
    """A small file can cost a parser any time and memory, or crash it, so each is opened in a process of its own."""
    command = [sys.executable, "-P", "-m", "workup.media.letters.extractor", kind]
    command += map(str, (limits.LETTER_CHARACTERS, limits.LETTER_SECONDS))
    # It finds the modules that this process does, and gets none of its keys.
    environment = {name: value for name, value in os.environ.items() if name in ("HOME", "LD_LIBRARY_PATH")}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    try:
        with _extractors:
            done = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=_WAIT_SECONDS)
    except subprocess.TimeoutExpired:
        raise JobError("media_too_large", f"it was not read within {_WAIT_SECONDS} seconds") from None
    if done.returncode < 0:
        raise JobError("media_too_large", "it is damaged, or takes more time or memory to read than a letter may")
    if done.returncode:
        raise RuntimeError("The letter extractor did not start.")
    answer = json.loads(done.stdout)
    if "code" in answer:
        raise JobError(answer["code"], answer["message"])
    return Content(**answer)
