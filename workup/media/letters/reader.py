"""Reads the letters among a request's attachments, for the API's check and for the worker's prompt."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence

from workup.errors import JobError, SetupError
from workup.media.letters.content import ExtractedText, invalid_media_error, normalize_typography, too_long_error
from workup.system import codec_name, read_text
from workup.types import Letter, MediaKind, MediaPart, Message, PageStart, letter_kinds, limits

# A wall-clock timeout. It is far above the extractor's CPU limit, since a busy machine may run it slowly.
_WAIT_SECONDS = 120
# These codecs are for host names, and are very slow on a long text.
_REFUSED_CODECS = ("idna", "punycode")
_NAME_IN_LOG = "An attachment"
_extractors = threading.BoundedSemaphore(4)


def read_letters(messages: Sequence[Message], supported: Sequence[MediaKind]) -> list[Letter]:
    """`supported` is the kinds that the model accepts directly. A `JobError` names a file only by its number."""
    letters, length, kinds = [], 0, letter_kinds(supported)
    attached = [(turn, part) for turn, message in enumerate(messages) for part in message.media]
    for number, (turn, part) in enumerate(attached, 1):
        if part.kind not in kinds:
            continue
        try:
            content = _read_content(part, data := part.data)
            if (length := length + len(content.text) + sum(map(len, content.notes))) > limits.LETTER_CHARACTERS:
                raise too_long_error(limits.LETTER_CHARACTERS)
        except JobError as error:
            raise JobError(error.code, f"Attachment {number} ({part.kind}) is refused: {error.message}.") from None
        letters.append(
            Letter(
                attachment=number,
                turn=turn,
                file=part.name,
                sha256=hashlib.sha256(data).hexdigest(),
                text=content.text,
                pages=[PageStart(page=page, start=start) for page, start in content.pages],
                notes=content.notes,
            )
        )
    return letters


def _read_content(part: MediaPart, data: bytes) -> ExtractedText:
    content = _decode_text(data, part.charset) if part.kind == "text" else _extract_in_subprocess(part.kind, data)
    if not content.text.strip():
        raise invalid_media_error("it has no text")
    return content


def _decode_text(data: bytes, charset: str | None) -> ExtractedText:
    # No encoding takes more than four bytes for a character.
    if len(data) > 4 * (limits.LETTER_CHARACTERS + 1):
        raise too_long_error(limits.LETTER_CHARACTERS)
    try:
        encoding = charset and codec_name(charset)
        if encoding in _REFUSED_CODECS:
            raise ValueError
        text = read_text(_NAME_IN_LOG, lambda: data, encoding=encoding)
        text.encode()
    except SetupError as error:
        cause = error.message.partition(": ")[2].rpartition(". Save")[0]
        raise invalid_media_error(f"{cause}, so save it as UTF-8 plain text, or state its encoding") from None
    except ValueError:
        raise invalid_media_error("its `charset` is not a known text encoding") from None
    if text.lstrip().startswith("{\\rtf"):
        raise invalid_media_error("it is rich text (RTF), so save it as DOCX or PDF")
    return ExtractedText(normalize_typography(text).strip("\n"))


def _extract_in_subprocess(kind: MediaKind, data: bytes) -> ExtractedText:
    """Uses a subprocess, since even a small file can crash a parser or use unbounded time and memory."""
    command = [sys.executable, "-P", "-m", "workup.media.letters.extractor", kind]
    command += map(str, (limits.LETTER_CHARACTERS, limits.LETTER_SECONDS))
    # The subprocess gets this process's module path, but none of the secrets in its environment.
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
    return ExtractedText(**answer)
