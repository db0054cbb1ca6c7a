"""From logits to a token."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from tests.support.engines import (
    engine_that_writes,
    exact_tokens,
    fixed_logits_engine,
    job,
    random_engine,
    run,
    scripted_engine,
    vocabulary_of,
)
from workup.errors import JobError
from workup.stages import StageContext, load_stage_config, resolve_generation
from workup.system import Settings
from workup.types import JobRequest
from workup_worker.engine.decode.sampler import Sampler


@pytest.fixture
def abc(mistral_tokenizer):
    return mistral_tokenizer.convert_tokens_to_ids(["a", "b", "c"])


@pytest.fixture
def likes_a(mistral_tokenizer, abc):
    return fixed_logits_engine(mistral_tokenizer, dict(zip(abc, (3.0, 2.5, 0.0), strict=True)))


def test_sampled_text_follows_from_the_jobs_own_seed_and_zero_is_a_seed(plain_engine):
    def sample(seed):
        torch.manual_seed(np.random.randint(1000))
        return plain_engine.generate(job(do_sample=True, temperature=1, seed=seed, max_new_tokens=12)).text

    zero, others, again = sample(0), {sample(seed) for seed in (1, -1, 42)}, sample(0)
    assert zero == again
    assert len(others | {zero}) == 4


def test_a_sampled_job_is_the_same_beside_others(mistral_tokenizer):
    jobs = [job(do_sample=True, temperature=1, seed=seed, max_new_tokens=12) for seed in range(4)]
    together = run(random_engine(mistral_tokenizer, slots=4, step_tokens=64), *jobs)
    assert [updates[-1].result for updates in together] == [
        random_engine(mistral_tokenizer).generate(each) for each in jobs
    ]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 5, 1), (0.5, 50, 0.8), (2, 0, 0.1), (1e-5, 50, 1), (1, 50, 1e-5)]
)
def test_tokens_are_drawn_with_the_chances_that_transformers_gives_them(mistral_tokenizer, temperature, top_k, top_p):
    logits = np.random.default_rng(0).normal(size=512).astype(np.float32) * 2
    scores = torch.from_numpy(logits)[None]
    for warper in (
        TemperatureLogitsWarper(float(temperature)),
        TopKLogitsWarper(top_k or 512),
        TopPLogitsWarper(top_p),
    ):
        scores = warper(None, scores)
    chances = scores.softmax(-1)[0].numpy()

    generation = job(do_sample=True, temperature=temperature, top_k=top_k, top_p=top_p)
    sampler, drawn = Sampler(generation, vocabulary_of(mistral_tokenizer), [1], None), Counter()
    for _ in range(2000):
        drawn[token := sampler.choose(logits).token] += 1
        sampler.accept(token)
    assert set(drawn) == set(np.flatnonzero(chances))
    assert max(abs(count / 2000 - chances[token]) for token, count in drawn.items()) < 0.035


def test_temperature_and_top_p_count_only_when_sampling(likes_a):
    assert likes_a.generate(job(temperature=5, top_p=0.9, max_new_tokens=6)).text == "aaaaaa"


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"presence_penalty": 1}, "abaaaa"),
        ({"frequency_penalty": 1}, "ababab"),
        ({"frequency_penalty": 2}, "ababca"),
        ({"repetition_penalty": 2}, "abaaaa"),
    ],
)
def test_penalties_lower_what_was_written(likes_a, options, text):
    assert likes_a.generate(job(max_new_tokens=6, **options)).text == text


def test_only_the_repetition_penalty_counts_the_prompt(likes_a):
    assert likes_a.generate(job(raw_prompt="xa", max_new_tokens=1, repetition_penalty=2)).text == "b"
    assert likes_a.generate(job(raw_prompt="xa", max_new_tokens=1, frequency_penalty=2, presence_penalty=2)).text == "a"


def test_logit_bias_bans_and_forces_tokens_but_yields_to_the_grammar(likes_a, abc):
    assert likes_a.generate(job(max_new_tokens=2, logit_bias={str(abc[0]): -100})).text == "bb"
    assert likes_a.generate(job(max_new_tokens=2, logit_bias={str(abc[2]): 100})).text == "cc"
    assert likes_a.generate(job(format="choice", choices=["b"], logit_bias={str(abc[2]): 100})).text == "b"


def test_logit_bias_for_a_token_that_does_not_exist_is_refused_with_the_range(likes_a):
    with pytest.raises(JobError, match="from 0 to 511"):
        likes_a.prepare(job(logit_bias={"512": 1}))


def test_logprobs_are_the_models_own_with_the_likeliest_first(likes_a, abc):
    (entry,) = likes_a.generate(job(max_new_tokens=1, logprobs=2, logit_bias={str(abc[2]): 100})).logprobs
    total = math.log(math.exp(3) + math.exp(2.5) + 1)
    assert (entry.token, entry.bytes, entry.logprob) == ("c", [99], pytest.approx(-total))
    assert [(each.token, each.logprob) for each in entry.top_logprobs] == [
        ("a", pytest.approx(3 - total)),
        ("b", pytest.approx(2.5 - total)),
    ]


def test_the_bytes_of_the_logprobs_join_to_the_text(tokenizer):
    result = engine_that_writes(tokenizer, "5 µg 🫀").generate(job(logprobs=0))
    assert bytes(byte for entry in result.logprobs for byte in entry.bytes).decode() == result.text == "5 µg 🫀"


def test_a_limit_of_three_gives_three_tokens(likes_a):
    result = likes_a.generate(job(max_new_tokens=3))
    assert (result.text, result.generated_tokens, result.finish_reason) == ("aaa", 3, "length")


def test_eos_ends_the_text_and_is_counted_as_generate_counts_it(mistral_tokenizer):
    result = engine_that_writes(mistral_tokenizer, "ab").generate(job(max_new_tokens=3))
    assert (result.text, result.generated_tokens, result.finish_reason) == ("ab", 3, "stop")


@pytest.mark.parametrize(("window", "text"), [(4, None), (5, '{"a":1}')])
def test_in_free_json_eos_is_suppressed_for_the_window_and_no_longer(mistral_tokenizer, window, text):
    script = exact_tokens(mistral_tokenizer, '{"a":1}')
    assert len(script) == 5

    def model(prompt, output):
        row = np.zeros(512)
        row[[script[len(output)], mistral_tokenizer.eos_token_id]] = 5, 9
        return row

    generation = job(format="json", constrain=False, min_new_tokens=window)
    last = run(scripted_engine(mistral_tokenizer, model), generation)[0][-1]
    assert (last.result and last.result.text, last.error and last.error.code) == (
        text,
        None if text else "incomplete_json",
    )


@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "temperature": 1}, {"format": "choice", "choices": ["aa"]}]
)
def test_output_rows_beyond_the_tokenizer_are_never_chosen(mistral_tokenizer, abc, options):
    engine = fixed_logits_engine(mistral_tokenizer, {abc[0]: 9, 512: 50, 519: 50})
    assert engine.generate(job(max_new_tokens=2, **options)).text == "aa"


@pytest.mark.parametrize(
    ("stage", "limit", "window"),
    [("hpi", 999, 300), ("pe", 999, 200), ("ddx", 999, 350), ("cdf", 999, 300), ("base", 999, 64), ("ddx", 90, 90)],
)
def test_the_eos_window_is_the_old_services_and_applies_wherever_no_grammar_does(stage, limit, window):
    def resolved(compat=False, **options):
        request = JobRequest(stage=stage, prompt="hi", max_new_tokens=limit, **options)
        return resolve_generation(request, load_stage_config(Settings()), StageContext(), compat).min_new_tokens

    assert (resolved(constrain=False), resolved(compat=True)) == (window, window)
    assert (resolved(), resolved(compat=True, response_format="text")) == (0, 0)


def test_scores_that_are_no_numbers_fail_the_job(mistral_tokenizer):
    with pytest.raises(JobError, match="not finite"):
        fixed_logits_engine(mistral_tokenizer, {300: math.nan}).generate(job())
