"""Which chat template the base gets, and which a stage."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.engines import job, load
from tests.support.tiny import TEMPLATE
from workup.errors import SetupError
from workup.system import Settings
from workup.types import hash_structure, hash_text
from workup_worker.engine.loading.chat_templates import choose_templates
from workup_worker.engine.prompt.templates import FALLBACK, MISTRAL

CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
ALPACA = "{% for m in messages %}### {{ m.role }}: {{ m.content }}\n{% endfor %}### answer:"
WITH_TOOLS = "{{ tools | tojson }}" + ALPACA
NAMED = [{"name": "default", "template": ALPACA}, {"name": "tool_use", "template": WITH_TOOLS}]
SAVED = {
    "jinja": ("chat_template.jinja", ALPACA.replace("\n", "\r\n")),
    "tokenizer's config": ("tokenizer_config.json", json.dumps({"chat_template": ALPACA})),
    "named": ("tokenizer_config.json", json.dumps({"chat_template": NAMED})),
    "processor": ("chat_template.json", json.dumps({"chat_template": ALPACA})),
}


def chosen(own, name="acme/model", model_type="llama", **options):
    return choose_templates(Settings(**options), name, model_type, Path(), SimpleNamespace(chat_template=own))


def prompt_hash(engine, stage, **options):
    return engine.prepare(job(stage=stage, **options)).input_sha256


@pytest.fixture
def start(tiny_mistral, copy_of):
    """Starts hpi as it is, and pe with these files beside its weights and this choice in the stage file."""
    copy_of("hpi")
    adapter = copy_of("pe")

    def start(files=(), choice=None, pe="pe", **settings):
        for name, content in dict(files).items():
            (adapter / name).write_text(content)
        key = "" if choice is None else f"chat_template = {json.dumps(choice)}"
        stages = f'chain = ["hpi"]\n[stages.hpi]\nadapter = "hpi"\n[stages.pe]\nadapter = "{pe}"\n{key}'
        Path("stages.toml").write_text(stages)
        return load(stages="stages.toml", base_model_id=str(tiny_mistral), **settings)

    return start


def test_the_template_is_the_one_given_else_the_processors_else_the_tokenizers_else_a_fallback():
    assert chosen(None) == (FALLBACK, FALLBACK)
    assert chosen({"default": "own", "tool_use": "for tools"}) == ("own", "for tools")
    Path("chat_template.json").write_text('{"chat_template": "processor"}')
    assert chosen("own") == ("processor", "processor")
    Path("given.jinja").write_text("given")
    assert chosen("own", chat_template="given.jinja") == ("given", "given")


@pytest.mark.parametrize(
    ("name", "model_type", "own", "expected"),
    [
        ("BioMistral/BioMistral-7B", "mistral", TEMPLATE, MISTRAL),
        ("mistralai/Mistral-7B-v0.1", "mistral", None, MISTRAL),
        ("mistralai/Mixtral-8x7B-Instruct-v0.1", "mixtral", TEMPLATE, MISTRAL),
        ("/runs/mistral/merged", "mistral", None, MISTRAL),
        ("/runs/llamafied-mistral/", "llama", TEMPLATE, MISTRAL),
        ("teknium/OpenHermes-2.5-Mistral-7B", "mistral", CHATML, CHATML),
        ("mistral-vs-smol/smol", "llama", CHATML, CHATML),
        ("mistral-vs-llama/llama-2", "llama", TEMPLATE, TEMPLATE),
        ("mistral-vs-gpt/gpt2", "gpt2", None, FALLBACK),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_fixed_template_is_for_a_mistral_without_its_own_and_for_compatibility(name, model_type, own, expected):
    assert chosen(own, name, model_type).chat == expected
    assert chosen(own, "copy", model_type, base_model_alias=f"acme/model,{name}").chat == expected
    assert chosen(own, name, model_type, compat=True).chat == MISTRAL


def test_a_chatml_model_keeps_its_template_under_a_folder_named_for_mistral(tiny_mistral):
    base = shutil.copytree(tiny_mistral, Path("mistral-vs-smol/smol"))
    (base / "chat_template.jinja").write_text(CHATML)
    assert prompt_hash(load(base_model_id=str(base)), "base") == hash_text("<|im_start|>user\nhi<|im_end|>\n")


def test_an_adapters_template_is_left_out_only_for_a_named_one_or_compatibility(start, plain_engine):
    Path("given.jinja").write_text(MISTRAL)
    for options in {"choice": "base"}, {"chat_template": "given.jinja"}, {"compat": True}:
        info = start([SAVED["jinja"]], **options).info
        assert info.fingerprints["pe"]["template_sha256"] == hash_structure([MISTRAL, MISTRAL])
    assert start(choice="adapter", compat=True).info.stage_template_has_tools == {"pe": False}


def test_the_bases_template_is_no_other_one_however_its_file_ends(start, plain_engine):
    assert (
        start({"chat_template.jinja": MISTRAL + "\r\n"}).info.fingerprints["pe"] == plain_engine.info.fingerprints["pe"]
    )


@pytest.mark.parametrize("form", SAVED)
def test_an_adapters_template_is_used_by_its_stage_alone(start, plain_engine, form):
    engine = start([SAVED[form]])
    assert (prompt_hash(engine, "pe"), engine.info.warnings) == (hash_text("### user: hi\n### answer:"), [])
    templates = [ALPACA, WITH_TOOLS if form == "named" else ALPACA]
    before = plain_engine.info.fingerprints
    assert engine.info.fingerprints["pe"] == before["pe"] | {"template_sha256": hash_structure(templates)}
    assert engine.info.stage_template_has_tools == {"pe": form == "named"}
    for other in ("hpi", "base"):
        assert engine.info.fingerprints[other] == before[other]
        assert prompt_hash(engine, other) == prompt_hash(plain_engine, other)


def test_a_stage_on_the_bare_base_may_name_a_file(start):
    Path("own.jinja").write_text(WITH_TOOLS)
    engine = start(choice="own.jinja", pe="base")
    assert prompt_hash(engine, "pe", tools='[{"name": "f"}]') == hash_text('[{"name": "f"}]### user: hi\n### answer:')


@pytest.mark.parametrize(
    ("files", "choice", "pe", "said"),
    [
        ({}, "adapter", "pe", "pe has none in chat_template.jinja"),
        ({}, "adapter", "base", "the stage has no adapter"),
        ({}, "adaptor", "pe", "There is no file 'adaptor'"),
        ({}, ALPACA * 9, "pe", "or a Jinja file beside this one"),
        ({"chat_template.jinja": "a\n{% for %}"}, "adapter", "pe", "line 2.* Set stages.pe.chat_template"),
        ({"tokenizer_config.json": '{"chat_template": [7]}'}, "adapter", "pe", "is not a string"),
        ({"tokenizer_config.json": "{"}, None, "pe", 'cannot be read .* set chat_template = "base"'),
        ({"tokenizer_config.json": '{"eos_token": "<|im_end|>"}'}, None, "pe", "lacks.*TOKENIZER_MODEL_ID"),
    ],
    ids=["none saved", "no adapter", "misspelt", "pasted", "broken", "no text", "spoilt", "unknown end"],
)
def test_a_choice_that_cannot_be_met_stops_the_start(start, files, choice, pe, said):
    with pytest.raises(SetupError, match=said):
        start(files, choice, pe)


def test_a_stage_stops_at_the_token_that_ended_its_adapters_turns_and_no_other_stage_does(start, mistral_tokenizer):
    engine = start({"tokenizer_config.json": '{"eos_token": {"content": "▁exam"}}'.replace("▁", "\\u2581")})
    token = mistral_tokenizer.convert_tokens_to_ids("▁exam")
    results = [
        engine.generate(job(stage=stage, max_new_tokens=2, logit_bias={str(token): 100})) for stage in ("pe", "hpi")
    ]
    assert [(each.text, each.finish_reason) for each in results] == [("", "stop"), ("exam exam", "length")]
    assert engine.info.fingerprints["pe"]["end_token"] == token
