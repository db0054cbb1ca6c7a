"""Each token's bytes, so that decoding costs a look-up. Read-only once built, so any thread may use it."""

import re
from types import SimpleNamespace
from typing import Any

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper

from workup.types.reasoning import REASONING_TAGS
from workup_worker.engine.decode.tokenizer_settings import drop_training_settings

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    def __init__(self, tokenizer: Any, output_rows: int, eos: list[int]) -> None:
        drop_training_settings(tokenizer)
        self._tokenizer, self._with_eos = tokenizer, dict[int, Vocabulary]()
        ids = tokenizer.get_vocab()
        known = max(ids.values()) + 1
        # Output rows beyond the tokenizer's tokens are padding, and never chosen.
        self.size = min(known, output_rows)
        self.eos = [token for token in dict.fromkeys(eos) if token < self.size]
        special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
        special.update(tokenizer.all_special_ids, self.eos)
        self.grammar_tokenizer = _grammar_tokenizer(tokenizer, known, special, self.eos or [0])
        # Control tokens have no text.
        self.pieces = [
            b"" if token in special else self.grammar_tokenizer.decode_bytes([token]) for token in range(known)
        ]
        self.closes_string = np.array([b'"' in piece and b'\\"' not in piece for piece in self.pieces])
        # SentencePiece's tokens for the bytes of a character that it has no piece for.
        self.byte_fallback = frozenset(token for name, token in ids.items() if _BYTE_TOKEN.fullmatch(name))
        opens, closes = (ids.get(mark, self.size) for mark in REASONING_TAGS)
        self.thought_marks = (opens, closes) if max(opens, closes) < self.size else None
        self.line_breaks = [at for at, piece in enumerate(self.pieces[: self.size]) if piece in (b"\n", b"\n\n")]
        # Maps tokens that differ only in case or surrounding space to one id. Drafts match on these ids, because a
        # phrase that the model copies often starts with such a variant.
        first: dict[bytes, int] = {}
        self.normalized_ids = [
            first.setdefault(piece.strip().lower() or piece, at) for at, piece in enumerate(self.pieces)
        ]

    def with_eos(self, token: int) -> "Vocabulary":
        """Returns the same vocabulary with one more end-of-text token."""
        if token not in self._with_eos:
            self._with_eos[token] = Vocabulary(self._tokenizer, self.size, [token, *self.eos])
        return self._with_eos[token]

    def spelling(self, token: int) -> bytes:
        """Returns the token's text, or a control token's name."""
        return self.pieces[token] or self.grammar_tokenizer.decode_bytes([token])


def _grammar_tokenizer(tokenizer: Any, size: int, special: set[int], eos: list[int]) -> LLTokenizer:
    if tokenizer.is_fast:
        try:
            return LLTokenizer(tokenizer.backend_tokenizer.to_str(), size, eos, LLTokenizer.json_slices())
        except ValueError:
            pass  # llguidance reads only byte-level and byte-fallback tokenizers.
    anchor = tokenizer.tokenize("a")
    start = len(tokenizer.convert_tokens_to_string(anchor))

    def spell(token: int, name: str | None) -> bytes:
        if token in special or name is None:
            return b"\xff" + (name or "").encode()
        if byte := _BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(byte[1])
        # The token is decoded after another one, because a leading space is dropped at the start of a text.
        return tokenizer.convert_tokens_to_string([*anchor, name])[start:].encode()

    pieces = [spell(*pair) for pair in enumerate(tokenizer.convert_ids_to_tokens(list(range(size))))]
    return LLTokenizer(TokenizerWrapper(_LongestMatchTokenizer(pieces, eos[0])), size, eos, LLTokenizer.json_slices())


class _LongestMatchTokenizer(SimpleNamespace):
    """The tokenizer that llguidance requires. It only tokenises drafts, so taking the longest match is good enough."""

    def __init__(self, pieces: list[bytes], eos: int) -> None:
        super().__init__(tokens=pieces, eos_token_id=eos, bos_token_id=None)
        self._ids = {piece: token for token, piece in enumerate(pieces)}

    def __call__(self, text: bytes) -> list[int]:
        tokens = []
        while length := next((end for end in range(min(len(text), 32), 0, -1) if text[:end] in self._ids), 0):
            tokens.append(self._ids[text[:length]])
            text = text[length:]
        return tokens
