"""Handling a token's text and grammar while the next step runs changes no job's output."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.engines import job, random_engine, run
from tests.worker.engine.decode.test_drafts import SCHEMA
from workup_worker.engine.decode.host_sampling import sample_on_host
from workup_worker.engine.decode.sampling_batch import SamplingBatch

SAMPLED = {"do_sample": True, "temperature": 1, "repetition_penalty": 1.2}
KINDS = [
    {"schema": SCHEMA, "max_new_tokens": 40, "on_limit": "close"},
    {"schema": {"enum": ["a", "pain", 12]}, "max_new_tokens": 12, "confidence": True},
    {"stop": ['"', "e"], "max_new_tokens": 15, "logprobs": 1},
    {"logit_bias": {"2": 4}, "max_new_tokens": 9},
    {"format": "json", "max_new_tokens": 5},
]


def jobs(seed):
    return [job(f"case {n}", seed=seed + n, **SAMPLED, **KINDS[n % len(KINDS)]) for n in range(30)]


def overlapping(tokenizer, failing_step=None, **options):
    def sample(logits, chunks):
        SamplingBatch(chunks)  # A device gets a mask for every row, even that of a job which has just ended.
        if len(engine.runner.steps) == failing_step:
            raise RuntimeError("The step failed.")
        return sample_on_host(logits, chunks)

    engine = random_engine(tokenizer, slots=24, step_tokens=512, cheap_tokens=32, sample=sample, **options)
    engine.runner.is_asynchronous = True
    return engine


def outcomes(engine, generations):
    found = []
    for *earlier, last in run(engine, *generations):
        assert last.is_last and not any(each.is_last for each in earlier)
        if last.result and last.result.finish_reason == "stop":
            assert "".join(each.text for each in (*earlier, last)) == last.result.text
        found.append((last.sequence.tokens, last.result or last.error.code))
    return found


@settings(max_examples=6)
@given(st.integers(0, 999), st.none() | st.integers(1, 8), st.sampled_from([None, 420]))
@example(0, 3, 420)
def test_outputs_are_the_same_through_preemption_and_a_failed_step(mistral_tokenizer, seed, failing_step, cache_tokens):
    expected = outcomes(random_engine(mistral_tokenizer, drafts=False), jobs(seed))
    engine = overlapping(mistral_tokenizer, failing_step, cache_tokens=cache_tokens)
    assert outcomes(engine, jobs(seed)) == expected
    if (seed, cache_tokens) == (0, 420):
        assert engine.scheduler.preemptions


def test_a_tokens_text_comes_with_the_next_step_unless_its_job_was_removed(mistral_tokenizer):
    engine = overlapping(mistral_tokenizer)
    word = str(mistral_tokenizer.convert_tokens_to_ids("▁pain"))
    sequences = [engine.prepare(job(max_new_tokens=9, logit_bias={word: 100})) for _ in range(20)]
    for sequence in sequences:
        engine.add(sequence)
    assert engine.step() == []
    engine.remove(sequences.pop())
    assert {update.sequence: update.text for update in engine.step()} == dict.fromkeys(sequences, "pain")
