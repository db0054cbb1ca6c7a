"""Drafts save steps, and change no token."""

import json

import pytest
from transformers import AutoTokenizer

from tests.support.engines import engine_that_writes, job, random_engine, run

NOTE = "The patient has had a cough and a fever for three days, with pain in the left chest and no history of asthma."
SCHEMA = {
    "type": "object",
    "properties": {
        "chief_complaint": {"type": "string", "maxLength": 120},
        "severity": {"enum": ["mild", "moderate", "severe"]},
        "symptoms": {"type": "array", "maxItems": 2, "items": {"type": "string", "maxLength": 12}},
        "days": {"type": "integer", "minimum": 0, "maximum": 99},
    },
    "required": ["chief_complaint", "severity", "symptoms", "days"],
    "additionalProperties": False,
}
ROOM_FOR_DRAFTS = {"step_tokens": 64, "cheap_tokens": 16}


def outcome(updates):
    last = updates[-1]
    if last.result and last.result.finish_reason != "closed_early":
        assert "".join(update.text for update in updates) == last.result.text
    return last.sequence.tokens, last.result, last.error and (last.error.args, last.error.output_sha256)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"stop": ["ever"], "logprobs": 2},
        {"repetition_penalty": 1.1, "frequency_penalty": 0.2},
        {"format": "json", "on_limit": "close"},
        {"format": "json", "constrain": False, "min_new_tokens": 20},
        {"schema": SCHEMA},
        {"format": "choice", "choices": ["a cough and a fever", "pain in the left chest"]},
    ],
    ids=lambda form: "-".join(form) or "text",
)
@pytest.mark.parametrize("sampling", [{}, {"do_sample": True, "temperature": 0.7}], ids=["greedy", "sampled"])
def test_drafts_change_no_token_text_or_error(mistral_tokenizer, form, sampling):
    jobs = [job(NOTE[seed * 5 :], seed=seed, max_new_tokens=90 - seed * 15, **form, **sampling) for seed in range(5)]
    without, drafting = (
        random_engine(mistral_tokenizer, drafts=False),
        random_engine(mistral_tokenizer, slots=3, **ROOM_FOR_DRAFTS),
    )
    assert list(map(outcome, run(drafting, *jobs))) == list(map(outcome, run(without, *jobs)))
    assert any(chunk.logit_rows > 1 for step in drafting.runner.steps for chunk in step)


@pytest.mark.parametrize("indent", [None, 2])
def test_forced_and_copied_tokens_take_far_fewer_steps(tokenizer, indent):
    answer = {"chief_complaint": NOTE, "severity": "moderate", "symptoms": ["cough", "fever"], "days": 3}
    engine = engine_that_writes(tokenizer, json.dumps(answer, indent=indent), **ROOM_FOR_DRAFTS)
    result = engine.generate(job(NOTE, schema=SCHEMA))
    assert result.json == answer
    assert len(engine.runner.steps) < result.generated_tokens * 0.6


@pytest.mark.parametrize(
    "spoil",
    [
        lambda backend: backend.enable_padding(length=64, pad_id=2, pad_token="</s>", direction="left"),
        lambda backend: backend.enable_truncation(2),
    ],
    ids=["padding", "truncation"],
)
def test_what_training_left_in_a_tokenizer_costs_no_step(mistral_tokenizer, tiny_mistral, tmp_path, spoil):
    trained = AutoTokenizer.from_pretrained(tiny_mistral)
    spoil(trained.backend_tokenizer)
    trained.save_pretrained(tmp_path)
    answer = json.dumps({"chief_complaint": NOTE, "severity": "mild", "symptoms": [], "days": 3})
    clean, saved = (
        engine_that_writes(each, answer, **ROOM_FOR_DRAFTS)
        for each in (mistral_tokenizer, AutoTokenizer.from_pretrained(tmp_path))
    )
    assert saved.generate(job(NOTE, schema=SCHEMA)) == clean.generate(job(NOTE, schema=SCHEMA))
    assert len(saved.runner.steps) == len(clean.runner.steps)


def test_with_drafts_off_a_step_takes_one_token(mistral_tokenizer):
    engine = engine_that_writes(mistral_tokenizer, NOTE, drafts=False, **ROOM_FOR_DRAFTS)
    assert engine.generate(job(NOTE)).text == NOTE
    assert max(chunk.logit_rows for step in engine.runner.steps for chunk in step) == 1
