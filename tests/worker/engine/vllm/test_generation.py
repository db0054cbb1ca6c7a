"""What a job asks for, through vLLM. The reference is our own engine, on transformers and PEFT in float32."""

import json
import threading

import pytest
import safetensors.torch
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tests.support.engines import job, load, stage_adapters
from tests.support.media import encoded, tensor_file
from tests.support.vllm import CONTEXT, connect, finish, outcome, started
from workup.errors import JobError
from workup.types import Generation, Message
from workup_worker.engine import Run


def with_part(**part):
    return Generation(messages=[Message(role="user", content=[part])])


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


SHORT = closed(
    drug={"type": "string", "maxLength": 6}, signs={"type": "array", "maxItems": 2, "items": {"enum": ["a"]}}
)
DOSE = closed(dose={"type": "integer", "minimum": 1, "maximum": 20})
# The tokens of EOS, the digit 1 and a comma.
EOS, ONE, COMMA = "2", "313", "333"
# The tiny model loves whitespace.
TERSE = dict.fromkeys(["12", "13", "16", "35", "259", "462"], -100)
ROWS = (torch.arange(3 * 256) % 17 - 8).view(3, 256) / 64
JOBS = {
    "text": job(max_new_tokens=12),
    "the rest of the context": Generation(prompt_token_ids=[300] * (CONTEXT - 3), max_new_tokens=None, logprobs=1),
    "EOS": job(logit_bias={EOS: 100}, logprobs=0),
    "repetition_penalty": job(max_new_tokens=12, repetition_penalty=0.3),
    "other penalties": job(max_new_tokens=12, logit_bias={ONE: 8}, frequency_penalty=1, presence_penalty=2),
    "embeddings": Generation(prompt_embeds=tensor_file(ROWS), max_new_tokens=12, repetition_penalty=2, logprobs=1),
    "logprobs": job(max_new_tokens=4, logprobs=3, stage="pe"),
    "echo": job(max_new_tokens=3, echo=True, logprobs=2, stage="pe"),
    "echo without scores": job(max_new_tokens=3, echo=True),
    "scoring": job(max_new_tokens=0, echo=True, logprobs=0),
    "counting": job("hi " * CONTEXT, max_new_tokens=0),
    "choices": job(format="choice", choices=["chest pain", "fever"], logprobs=2, stage="ddx"),
    "schema": job(schema=SHORT, stage="hpi", logit_bias=TERSE, logprobs=10),
    "a cut number": job(schema=DOSE, logit_bias={ONE: 50, **TERSE}),
    "on_cut": job(schema=SHORT, stage="hpi", logit_bias=TERSE, on_cut="fail"),
    "out of tokens": job(schema=SHORT, max_new_tokens=5),
    "on_limit": job(
        schema={"type": "array", "items": {"const": 1}},
        logit_bias={COMMA: 20, ONE: 30},
        max_new_tokens=9,
        on_limit="close",
    ),
    "min_new_tokens": job(format="json", constrain=False, min_new_tokens=5, logit_bias={EOS: 100}),
    "the coldest sampling": job(max_new_tokens=6, do_sample=True, temperature=1e-5),
    "top_k": job(max_new_tokens=6, do_sample=True, temperature=2, top_k=1),
    "top_p": job(max_new_tokens=6, do_sample=True, temperature=2, top_p=1e-5),
}


@pytest.fixture(scope="module")
def own(tiny_llama, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return load(stage_adapters(tiny_llama), base_model_id=str(tiny_llama), quantization="none", cache_dir=cache)


def comparable_outcome(make):
    """A result or an error, and apart from it the log-probabilities."""
    numbers = []
    try:
        text = make().model_dump_json()
    except JobError as error:
        return (error.code, error.message, error.output_sha256), numbers
    return json.loads(text, parse_float=lambda each: numbers.append(float(each))), numbers


@pytest.mark.parametrize("name", JOBS)
def test_a_job_ends_as_on_our_own_engine(generator, own, name):
    found, logprobs = comparable_outcome(lambda: outcome(generator, JOBS[name]))
    expected, its_logprobs = comparable_outcome(lambda: own.generate(JOBS[name]))
    assert found == expected
    assert logprobs == pytest.approx(its_logprobs, abs=1e-3)


def test_those_jobs_do_what_their_names_say(own):
    def result(name):
        return comparable_outcome(lambda: own.generate(JOBS[name]))[0]

    assert "/drug" in result("schema")["cut"] and result("a cut number")["cut"] == ["/dose"]
    assert (result("on_cut")[0], result("out of tokens")[0]) == ("value_cut", "incomplete_json")
    assert result("on_limit")["finish_reason"] == "closed_early"
    assert (result("EOS")["generated_tokens"], result("the rest of the context")["generated_tokens"]) == (1, 3)
    assert len({result(name)["text"] for name in ("text", "repetition_penalty", "other penalties")}) == 3


@pytest.mark.parametrize("stage", ["base", "hpi", "pe", "ddx", "cdf"])
def test_greedy_tokens_are_those_of_transformers(generator, tiny_llama, stage):
    sequence = finish(started(generator, job("chest pain", stage=stage, max_new_tokens=16))).last.sequence
    model = AutoModelForCausalLM.from_pretrained(tiny_llama, dtype=torch.float32)
    model = model if stage == "base" else PeftModel.from_pretrained(model, tiny_llama.with_name(stage))
    prompt = torch.tensor([sequence.tokens[: sequence.prompt_tokens]])
    assert sequence.tokens == model.generate(prompt, max_new_tokens=16, do_sample=False)[0].tolist()


def test_text_comes_in_pieces_and_ends_before_a_stop_string(generator):
    run = finish(started(generator, JOBS["text"]))
    whole = run.last.result.text
    assert len(run.text_deltas) > 2 and "".join(run.text_deltas) == whole
    stop = whole[4:6]
    stopped = outcome(generator, JOBS["text"].model_copy(update={"stop": [stop]}))
    assert (stopped.text, stopped.finish_reason) == (whole.partition(stop)[0].strip(), "stop")
    assert stopped.generated_tokens < run.last.result.generated_tokens


def test_an_output_that_runs_on_in_whitespace_is_written_again_on_one_line(generator, vllm):
    run = finish(started(generator, job(schema=SHORT, stage="hpi", logit_bias={"13": 30}, max_new_tokens=60)))
    result = run.last.result
    assert (
        list(result.json) == ["drug", "signs"] and "\n" not in result.text and "".join(run.text_deltas) == result.text
    )
    assert len(vllm.streams) == 2


def test_sampling_follows_the_seed_and_not_the_models_own_defaults(generator):
    sampled = [job(max_new_tokens=12, do_sample=True, temperature=1, seed=seed) for seed in (-1, -1, 1)]
    first, again, other, greedy = (outcome(generator, each).text for each in [*sampled, JOBS["text"]])
    assert first == again and len({first, other, greedy}) == 3


@pytest.mark.parametrize(
    ("generation", "code", "named"),
    [
        (job(do_sample=True, temperature=2.5), "vllm_refused", "`temperature`"),
        (job(do_sample=True, temperature=0.001), "vllm_refused", "`temperature`"),
        (with_part(type="image_url", image_url={"url": "data:image/png;base64,AA=="}), "unsupported_media", "images"),
        (with_part(type="prompt_embeds", data="AA=="), "vllm_refused", "as a part of a message"),
        (Generation(prompt_embeds="AA==", format="json", logprobs=0), "vllm_refused", "`logprobs`"),
        (Generation(prompt_embeds="AA=="), "invalid_media", "one tensor"),
        (job("hi " * CONTEXT), "context_exceeded", f"holds {CONTEXT}"),
        (job(max_new_tokens=1, logprobs=21), "vllm_refused", "`logprobs`"),
    ],
)
def test_what_the_server_cannot_do_is_refused_by_name(generator, generation, code, named):
    with pytest.raises(JobError, match=named) as refusal:
        outcome(generator, generation)
    assert refusal.value.code == code


def test_embeddings_give_what_their_tokens_do(generator, tiny_llama, vllm):
    ids = list(range(300, 320))
    rows = safetensors.torch.load_file(tiny_llama / "model.safetensors")["model.embed_tokens.weight"][ids]
    # vLLM reads no safetensors.
    file = encoded(safetensors.torch.save({"rows": rows}))

    def both(**options):
        prompts = {"prompt_token_ids": ids}, {"prompt_embeds": file}
        return [outcome(generator, job(messages=None, stage="pe", **each, **options)) for each in prompts]

    wanted, found = both(max_new_tokens=8, frequency_penalty=1)
    assert found == wanted and found.generated_tokens > 4
    wanted, found = both(schema=DOSE, logit_bias={ONE: 50, **TERSE})
    assert (found.json, wanted.cut, found.cut) == (wanted.json, ["/dose"], None)


def test_a_limit_of_the_servers_own_does_not_pass_for_ours(generator, vllm):
    vllm.alter = lambda path, body, status, text: (
        status,
        text.replace('finish_reason":null', 'finish_reason":"length"'),
    )
    with pytest.raises(JobError, match="--generation-config vllm"):
        outcome(generator, JOBS["text"])


def test_cut_is_null_where_the_server_cannot_say(generator, monkeypatch):
    monkeypatch.setattr("workup_worker.engine.vllm.cuts._MAX_LISTED_TOKENS", 0)
    assert outcome(generator, JOBS["a cut number"]).cut is None
    for on_cut in "fail", "fail_unless_list":
        with pytest.raises(JobError, match='set on_cut to "report"'):
            outcome(generator, JOBS["a cut number"].model_copy(update={"on_cut": on_cut}))


def test_a_stopped_run_closes_its_connection(generator, vllm):
    vllm.hold_after = 1
    run = started(generator, JOBS["text"])
    assert vllm.holding.wait(60)
    run.done.set()
    vllm.resume.set()
    assert vllm.left.wait(60) and run.last is None


def test_many_like_jobs_that_fail_together_are_not_blamed(generator, vllm):
    together = threading.Barrier(6)

    def fail(path, body, *_):
        together.wait(60)
        return 500, "Internal Server Error"

    vllm.alter = fail
    runs = [started(generator, JOBS["text"]) for _ in range(together.parties)]
    assert all(run.done.wait(60) and run.last is None for run in runs)


def test_each_owner_has_a_cache_of_its_own_on_the_server(generator, vllm):
    for owner in "ward", "lab", "ward":
        sequence = generator.prepare(JOBS["text"])
        sequence.owner = owner
        generator.start(run := Run(), sequence, alone=False, rank=0)
        assert run.done.wait(60) and run.last.result
    ward, lab, again = (body["cache_salt"] for body in vllm.streams[-3:])
    assert ward == again != lab


def test_prefixes_are_shared_only_until_an_erasure_and_only_if_the_setting_allows(generator, tiny_llama, vllm):
    def salts(generator):
        for _ in range(2):
            outcome(generator, JOBS["text"])
        return {body["cache_salt"] for body in vllm.streams[-2:]}

    before = salts(generator)
    generator.clear_caches()
    assert len(before) == len(after := salts(generator)) == 1 and before != after
    assert len(salts(connect(tiny_llama, vllm.url, prefix_reuse=False))) == 2
