"""A value that the schema ends while the model would have gone on is named."""

import json
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engines import exact_tokens, job, run, scripted_engine, vocabulary_of
from workup.schemas import checker
from workup.stages import StageConfig, StageContext, resolve_generation
from workup.types import JobRequest, OutputError
from workup_worker.engine.local_generator import LocalGenerator, Run


def persistent_engine(tokenizer, value, **options):
    """A model that writes the value, and where it is kept from that, ends what it is writing and goes on."""
    pieces, wanted = vocabulary_of(tokenizer).pieces, json.dumps(value, ensure_ascii=False).encode()
    ends = np.array([{b"}": 4, b"]": 3, b'"': 2}.get(piece, 0) for piece in pieces], float)

    def model(prompt, output):
        row, written = ends.copy(), b"".join(pieces[token] for token in output)
        if wanted.startswith(written) and (rest := wanted[len(written) :]):
            for token, piece in enumerate(pieces):
                if piece and rest.startswith(piece):
                    row[token] = 10 + len(piece)
        return row

    return scripted_engine(tokenizer, model, **options)


def object_with(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def text(most):
    return {"type": "string", "maxLength": most}


ORDER = {"order": "metoprolol 125 mg"}


@pytest.mark.parametrize(
    ("schema", "value", "kept", "cut"),
    [
        (object_with(order=text(13)), ORDER, {"order": "metoprolol 12"}, ["/order"]),
        (object_with(order=text(17)), ORDER, ORDER, []),
        (
            object_with(order={"type": "string", "pattern": "^[a-z0-9 ]{1,13}$"}),
            ORDER,
            {"order": "metoprolol 12"},
            ["/order"],
        ),
        (object_with(a={"type": "array", "maxItems": 2}), {"a": ["x", "y", "z"]}, {"a": ["x", "y"]}, ["/a"]),
        (object_with(a={"type": "array", "maxItems": 2}), {"a": [1, 2, 3]}, {"a": [1, 2]}, ["/a"]),
        (object_with(a={"type": "array", "maxItems": 2}), {"a": ["x", "y"]}, {"a": ["x", "y"]}, []),
        (object_with(a={"type": "array", "maxItems": 0}), {"a": [{}]}, {"a": []}, ["/a"]),
        (
            object_with(**{"a/~": {"items": object_with(b=text(2))}}),
            {"a/~": [{"b": "],"}, {"b": "µµµ"}]},
            None,
            ["/a~1~0/1/b"],
        ),
        (object_with(mg={"type": "integer", "maximum": 100}), {"mg": 125}, {"mg": 12}, ["/mg"]),
        (object_with(mg={"type": "integer"}), {"mg": 2.5}, {"mg": 2}, ["/mg"]),
        (object_with(a={"enum": ["ab", "b"]}, b=text(9)), {"a": "abc"}, {"a": "ab"}, []),
        (text(3), "abcd", "abc", [""]),
    ],
)
def test_a_cut_value_is_named_and_a_whole_one_is_not(mistral_tokenizer, schema, value, kept, cut):
    result = persistent_engine(mistral_tokenizer, value).generate(job(schema=schema))
    assert (result.cut, result.finish_reason) == (cut, "stop")
    assert kept is None or result.json == kept


def scripted(tokenizer, *steps):
    """A model whose preferences at each step are these texts, best first."""

    def model(prompt, output):
        row = np.zeros(len(tokenizer))
        for rank, piece in enumerate(steps[len(output)]):
            (token,) = exact_tokens(tokenizer, piece)
            row[token] = 20 - rank
        return row

    return scripted_engine(tokenizer, model)


def test_a_string_that_ends_below_its_limit_because_the_next_word_does_not_fit_is_cut(smol_tokenizer):
    engine = scripted(smol_tokenizer, ['["'], ["no"], [" hypertension", '"]'])
    result = engine.generate(job(schema={"type": "array", "items": text(9)}))
    assert (result.json, result.cut) == (["no"], ["/0"])


@pytest.mark.parametrize(
    ("last", "cut"),
    [([" fever", '",', '"]'], ["/0", ""]), (['",', " fever", '"]'], [""]), ([" fever", '"]', '",'], ["/0"])],
)
def test_one_token_may_end_a_string_and_its_list_and_each_is_judged_apart(smol_tokenizer, last, cut):
    schema = {"type": "array", "items": text(2), "maxItems": 1}
    assert scripted(smol_tokenizer, ['["'], ["no"], last).generate(job(schema=schema)).cut == cut


@settings(max_examples=25)
@given(st.text('ab é"\\,]', max_size=8), st.integers(0, 8), st.booleans())
def test_a_string_is_named_exactly_when_it_is_not_the_one_that_was_meant(mistral_tokenizer, meant, most, drafts):
    engine = persistent_engine(
        mistral_tokenizer, {"a": meant}, **({"step_tokens": 8, "cheap_tokens": 8} if drafts else {})
    )
    result = engine.generate(job(schema=object_with(a=text(most))))
    assert result.cut == ([] if result.json == {"a": meant} else ["/a"])


@pytest.mark.parametrize(
    ("schema", "value", "fails"),
    [
        (object_with(order=text(13)), ORDER, True),
        (object_with(mg={"type": "integer", "maximum": 100}), {"mg": 125}, True),
        (object_with(a={"type": "array", "maxItems": 2}), {"a": [1, 2, 3]}, False),
    ],
)
def test_by_default_a_cut_string_or_number_fails_and_a_full_list_is_reported(mistral_tokenizer, schema, value, fails):
    asked = resolve_generation(
        JobRequest(stage="base", prompt="hi", schema=schema), StageConfig(chain=[], stages={}), StageContext(), False
    )
    last = run(persistent_engine(mistral_tokenizer, value), asked)[0][-1]
    assert last.error.code == "value_cut" if fails else last.result.cut == ["/a"]


def test_a_job_may_ask_to_fail_instead_and_the_message_holds_no_key_of_the_models(mistral_tokenizer):
    schema = object_with(orders={"additionalProperties": text(2)})
    with pytest.raises(OutputError, match=r"ended /orders/\* while") as caught:
        persistent_engine(mistral_tokenizer, {"orders": {"Smith": "abc"}}).generate(job(schema=schema, on_cut="fail"))
    assert caught.value.code == "value_cut"
    assert (
        persistent_engine(mistral_tokenizer, ORDER).generate(job(schema=object_with(order=text(17)), on_cut="fail")).cut
        == []
    )


def test_a_value_that_closing_early_dropped_is_not_named(mistral_tokenizer):
    schema = {
        **object_with(a=text(9), b=object_with(c=text(1), d=text(9)) | {"required": ["c", "d"]}),
        "required": ["a"],
    }
    engine = persistent_engine(mistral_tokenizer, {"a": "x", "b": {"c": "long"}})
    limit = len(exact_tokens(mistral_tokenizer, '{"a": "x", "b": {"c": "l"')) + 2
    result = run(engine, job(schema=schema, on_limit="close", max_new_tokens=limit))[0][-1].result
    assert (result.json, result.cut) == ({"a": "x"}, [])


def test_an_output_is_checked_by_its_own_thread_and_not_the_engines(mistral_tokenizer, monkeypatch):
    threads = []
    monkeypatch.setattr(checker.SchemaChecker, "violation", lambda *_: threads.append(threading.current_thread()))
    engine, running = persistent_engine(mistral_tokenizer, ORDER), Run()
    LocalGenerator(engine, 1e9).start(running, engine.prepare(job(format="json")), alone=False, rank=0)
    assert running.done.wait(60) and not threads
    assert (running.last.result.json, threads) == (ORDER, [threading.current_thread()])
