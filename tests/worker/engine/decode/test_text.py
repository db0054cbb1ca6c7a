"""From tokens to text: the pieces join to the whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engines import engine_that_writes, job, run, scripted_engine, vocabulary_of
from workup_worker.engine.decode.text import TextStream


def pieces_and_result(engine, generation):
    (updates,) = run(engine, generation)
    return [update.text for update in updates], updates[-1].result


def test_a_raw_completion_keeps_the_space_that_the_joint_decode_has(mistral_tokenizer):
    last = run(engine_that_writes(mistral_tokenizer, " chest "), job(raw_prompt="Pain in the"))[0][-1]
    joint = mistral_tokenizer.decode(last.sequence.tokens, skip_special_tokens=True)
    assert "Pain in the" + last.result.text == joint == "Pain in the chest "


def test_a_chats_answer_is_stripped(tokenizer):
    pieces, result = pieces_and_result(engine_that_writes(tokenizer, " \nchest \n pain\n "), job())
    assert "".join(pieces) == result.text == "chest \n pain"


def test_no_piece_holds_half_a_character(tokenizer):
    pieces, result = pieces_and_result(engine_that_writes(tokenizer, "5 µg 🫀 a day"), job())
    assert "".join(pieces) == result.text == "5 µg 🫀 a day"
    assert len(pieces) > 3


def test_a_stop_string_may_begin_and_end_inside_tokens(tokenizer):
    pieces, result = pieces_and_result(engine_that_writes(tokenizer, "take twice daily"), job(stop=["ice dai"]))
    assert ("".join(pieces), result.text, result.finish_reason) == ("take tw", "take tw", "stop")


@settings(max_examples=200)
@given(
    st.text("ab µ\n", max_size=20),
    st.lists(st.text("ab µ", min_size=1, max_size=3), max_size=3),
    st.booleans(),
    st.integers(1, 5),
)
def test_the_text_ends_at_the_first_stop_string_wherever_tokens_end(text, stop, strip, size):
    stream, pieces, data = TextStream(stop, strip), [], text.encode()
    for at in range(0, len(data), size):
        stream.feed(data[at : at + size])
        pieces.append(stream.take())
    whole = stream.finish()
    ends = [(text.find(string) + len(string), text.find(string)) for string in stop if string in text]
    expected = text[: min(ends)[1]] if ends else text
    assert "".join(pieces) + stream.take() == whole == (expected.strip() if strip else expected)


@pytest.mark.parametrize("name", ["mistral_tokenizer", "smol_tokenizer"])
def test_any_tokens_decode_as_the_tokenizer_decodes_them(request, name):
    tokenizer = request.getfixturevalue(name)
    vocabulary = vocabulary_of(tokenizer)
    # llguidance marks control tokens with the byte 0xFF, so that byte's own token writes nothing instead of U+FFFD.
    byte_ff = tokenizer.get_vocab().get("<0xFF>" if vocabulary.byte_fallback else "ÿ")
    any_token = st.integers(0, 511) | st.integers(0, len(tokenizer) - 1)

    @settings(max_examples=150)
    @given(st.lists(any_token.filter(lambda token: token != byte_ff), max_size=12))
    def check(tokens):
        stream = TextStream([], strip=True)
        for token in tokens:
            stream.feed(vocabulary.pieces[token], in_run=token in vocabulary.byte_fallback)
        assert stream.finish() == tokenizer.decode(tokens, skip_special_tokens=True).strip()

    check()


def test_generating_never_asks_the_tokenizer_to_decode(mistral_tokenizer, monkeypatch):
    engine = engine_that_writes(mistral_tokenizer, '{"a": "take twice daily"}')
    for method in ("decode", "_decode", "convert_tokens_to_string"):
        monkeypatch.setattr(type(mistral_tokenizer), method, None)
    assert engine.generate(job(format="json")).json == {"a": "take twice daily"}


@pytest.mark.parametrize(
    ("written", "stop", "text", "reason"),
    [
        ("<|im_start|>assistant", "<|im_start|>", "", "stop"),
        ("Hi.\n<|im_start|>user\nMore", "\n<|im_start|>user", "Hi.", "stop"),
        ("Hi.<|im_start|>use it", "<|im_start|>user", "Hi.use it", "length"),
        ("Hi.<|im_start|>there", "start", "Hi.there", "length"),
    ],
)
def test_a_stop_string_may_name_a_control_token(smol_tokenizer, written, stop, text, reason):
    script = smol_tokenizer.encode(written, add_special_tokens=False)
    engine = scripted_engine(smol_tokenizer, lambda _, output: np.arange(len(smol_tokenizer)) == script[len(output)])
    updates = run(
        engine, job(raw_prompt="<|im_start|>user\nSay hi.<|im_end|>\n", stop=[stop], max_new_tokens=len(script))
    )[0]
    assert (updates[-1].result.text, updates[-1].result.finish_reason) == (text, reason)
    assert "".join(update.text for update in updates) == text
