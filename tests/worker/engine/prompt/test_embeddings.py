"""Prompt embeddings, on both runners."""

import io
import pathlib
import zipfile

import pytest
import safetensors.torch
import torch

from tests.support import media as made
from tests.support.engines import job, load, run, stage_adapters
from workup.errors import JobError

LONG = "The patient has had chest pain and a cough for days. " * 12


@pytest.fixture(scope="module", params=["plain", "cpu", "torch"])
def engine(request, plain_engine, tiny_mistral):
    if request.param == "plain":
        return plain_engine
    how = {"runner": "fast", "backend": request.param, "slots": 4, "cache_dir": tiny_mistral.parent / "fast-cache"}
    return load(stage_adapters(tiny_mistral), base_model_id=str(tiny_mistral), **how)


@pytest.fixture(scope="module")
def table(tiny_mistral):
    return safetensors.torch.load_file(tiny_mistral / "model.safetensors")["model.embed_tokens.weight"]


def written(engine, *prompts):
    """With log-probabilities, which show a change that the greedy text hides."""
    jobs = [job(**prompt, stage="pe", max_new_tokens=8, logprobs=0) for prompt in prompts]
    return [updates[-1].result for updates in run(engine, *jobs)]


def test_a_prompts_own_embeddings_give_what_its_tokens_do(engine, table, mistral_tokenizer):
    ids = mistral_tokenizer.encode(LONG)
    files = [made.tensor_file(table[ids]), made.tensor_file(table[ids][None].float())]
    files.append(made.encoded(safetensors.torch.save({"any name": table[ids]})))
    wanted, *found = written(engine, {"prompt_token_ids": ids}, *({"prompt_embeds": file} for file in files))
    assert found == [wanted] * 3 and wanted.prompt_tokens == len(ids)


def test_as_a_chat_part_they_stand_where_their_text_would(engine, table):
    part = {"type": "prompt_embeds", "data": made.tensor_file(table[words := [300, 301, 302]])}
    prompt = engine.preparer.renderer.render(job(messages=made.chat("Before", part, "after")))
    assert prompt.text == "<s>[INST] Before\n<prompt_embeds>\nafter [/INST]"
    ids, (first, *_, last) = list(prompt.tokens), prompt.media.positions
    ids[first : last + 1] = words
    as_part, as_tokens = written(engine, {"messages": made.chat("Before", part, "after")}, {"prompt_token_ids": ids})
    assert as_part.logprobs == as_tokens.logprobs


def test_prompts_that_differ_only_in_embeddings_share_no_cache(engine, table, mistral_tokenizer):
    ids = mistral_tokenizer.encode(LONG)
    variants = [ids, [ids[0], 300, *ids[2:]], [*ids[:-2], 300, ids[-1]], [0] * len(ids)]
    wanted = [written(engine, {"prompt_token_ids": each})[0] for each in variants]
    assert len({str(result.logprobs) for result in wanted}) == 4
    for _ in range(2):
        assert [written(engine, {"prompt_embeds": made.tensor_file(table[each])})[0] for each in variants] == wanted


class Touches:
    def __reduce__(self):
        return pathlib.Path("ran").touch, ()


def compressed():
    torch.save(torch.zeros(1000, 128), plain := io.BytesIO())
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
    return made.encoded(file.getvalue())


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (Touches(), "must be one tensor"),
        pytest.param(compressed(), "must be one tensor", id="compressed"),
        ("AAAA", "must be one tensor"),
        ({"a": torch.zeros(2, 128)}, "one dense tensor"),
        (torch.zeros(2, 128).to_sparse(), "one dense tensor"),
        (torch.zeros(2, 128, device="meta"), "one dense tensor"),
        (torch.zeros(2, 128, dtype=torch.int64), "their type is int64"),
        (torch.zeros(2, 64), r"\[2, 64\], and this model takes \[tokens, 128\]"),
        (torch.zeros(0, 128), "their shape"),
        (torch.zeros(2, 2, 128), "their shape"),
        (torch.zeros(1, 128).expand(10**9, 128), "repeats its data"),
        (torch.full((2, 128), torch.nan), "NaN"),
        (torch.zeros(4097, 128), "context holds 4096"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause_and_runs_no_code(plain_engine, value, said):
    with pytest.raises(JobError, match=said):
        plain_engine.prepare(job(prompt_embeds=value if isinstance(value, str) else made.tensor_file(value)))
    assert not pathlib.Path("ran").exists()
