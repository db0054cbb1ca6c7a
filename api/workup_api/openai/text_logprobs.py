"""A completion's tokens and their log-probabilities, in OpenAI's columns."""

import codecs
from collections.abc import Sequence

from pydantic import BaseModel, Field

from workup.types import PromptToken, Result, TokenLogprob


class TextLogprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float | None] = Field(description="Null for the first token of an echoed prompt.")
    top_logprobs: list[dict[str, float] | None] = Field(description="The likeliest tokens, and the one that is there.")
    text_offset: list[int]


def from_result(result: Result, echo: str) -> TextLogprobs:
    read, written = result.prompt or [], result.logprobs or []
    tokens: list[PromptToken | TokenLogprob] = [*read, *written]
    offsets = _offsets(_align_with_text(echo, read)) + [
        len(echo) + at for at in _offsets([bytes(t.bytes) for t in written])
    ]
    return TextLogprobs(
        tokens=[token.token for token in tokens],
        token_logprobs=[token.logprob for token in tokens],
        top_logprobs=list(map(_alternatives, tokens)),
        text_offset=offsets,
    )


def decode_prompt(prompt: list[PromptToken]) -> str:
    return b"".join(map(_token_bytes, prompt)).decode(errors="replace")


def _token_bytes(token: PromptToken) -> bytes:
    return bytes(token.bytes) or token.token.encode()


def _align_with_text(text: str, tokens: list[PromptToken]) -> list[bytes]:
    """Each token's part of the text. A tokenizer may have put a BOS token or a space before it."""
    data, at, parts = text.encode(), 0, []
    for spelling in map(_token_bytes, tokens):
        parts.append(next(part for part in (spelling, spelling.removeprefix(b" "), b"") if data.startswith(part, at)))
        at += len(parts[-1])
    return parts


def _offsets(parts: Sequence[bytes]) -> list[int]:
    decoder, offsets = codecs.getincrementaldecoder("utf-8")("replace"), [0]
    for part in parts:
        offsets.append(offsets[-1] + len(decoder.decode(part)))
    return offsets[:-1]


def _alternatives(token: PromptToken | TokenLogprob) -> dict[str, float] | None:
    if token.logprob is None:
        return None
    found: dict[str, float] = {}
    # Two tokens may have the same text. The likelier one comes first, and is kept.
    for each in token.top_logprobs:
        found.setdefault(each.token, each.logprob)
    found.setdefault(token.token, token.logprob)
    return found
