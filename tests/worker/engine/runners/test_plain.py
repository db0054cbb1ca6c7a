"""The plain runner against `model.generate` on a model that transformers and PEFT loaded by themselves."""

import contextlib
import json
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

from tests.support.engines import SMOL, chat, edit_json, job, load, run, stage_adapters
from tests.support.tiny import STAGES

NF4 = {
    "load_in_4bit": True,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_use_double_quant": True,
    "bnb_4bit_compute_dtype": torch.bfloat16,
}
QUESTION = chat("user: Pain in the chest for two days. What is the history?")
INTERVIEW = chat("system: Take a history.", "user: I have a cough.", "assistant: Since when?", "user:  Three days. ")


def reference_model(base, adapters, quantized=True):
    options = {"quantization_config": BitsAndBytesConfig(**NF4), "dtype": torch.bfloat16, "device_map": "cpu"}
    model = AutoModelForCausalLM.from_pretrained(base, **(options if quantized else {"dtype": torch.float32}))
    model = PeftModel.from_pretrained(model, adapters["hpi"], "hpi")
    for stage in STAGES[1:]:
        model.load_adapter(adapters[stage], stage)
    return model.eval()


def generate(model, stage, prompt, count, **options):
    if stage != "base":
        model.set_adapter(stage)
    tokens = torch.tensor([prompt])
    with model.disable_adapter() if stage == "base" else contextlib.nullcontext():
        output = model.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=count,
            do_sample=False,
            use_cache=True,
            **options,
        )
    return output[0, len(prompt) :].tolist()


def agree(engine, model, tokenizer, generation, prompt, **options):
    """Asserts that both write the same tokens and text from the same prompt. Returns the text."""
    last = run(engine, generation)[0][-1]
    expected = generate(model, generation.stage, prompt, generation.max_new_tokens, **options)
    assert last.sequence.tokens == prompt + expected
    assert last.result.text == tokenizer.decode(expected, skip_special_tokens=True).strip()
    assert (last.result.prompt_tokens, last.result.generated_tokens) == (len(prompt), len(expected))
    return last.result.text


@pytest.fixture(scope="module")
def mistral_reference(tiny_mistral):
    return reference_model(tiny_mistral, stage_adapters(tiny_mistral))


@pytest.fixture(scope="module")
def smol(tmp_path_factory, smol_tokenizer):
    """Three layers of the 135M model, with four random adapters: our engine, and the reference.

    Without BF16 instructions, bitsandbytes takes half a second a token for all thirty.
    """
    folder = tmp_path_factory.mktemp("smol")
    shell = AutoModelForCausalLM.from_pretrained(SMOL, num_hidden_layers=3)
    shell.save_pretrained(base := folder / "base")
    smol_tokenizer.save_pretrained(base)
    config = LoraConfig(r=4, target_modules=["q_proj", "v_proj", "down_proj"], layers_to_transform=[0, 2])
    shell = get_peft_model(shell, config)
    for seed, stage in enumerate(STAGES):
        random = torch.Generator().manual_seed(seed)
        shapes = {name: weight.shape for name, weight in shell.named_parameters() if "lora_" in name}
        weights = {name: torch.randn(shape, generator=random) * 0.2 for name, shape in shapes.items()}
        shell.save_pretrained(folder / stage, state_dict=weights, save_embedding_layers=False)
    adapters = {stage: folder / stage for stage in STAGES}
    engine = load(adapters, base_model_id=str(base), base_model_alias=SMOL, cache_dir=folder)
    return engine, reference_model(base, adapters)


MISTRAL_PROMPTS = [
    (QUESTION, "<s>[INST] Pain in the chest for two days. What is the history? [/INST]"),
    (INTERVIEW, "<s>[INST] Take a history.\n\nI have a cough. [/INST] Since when?</s><s>[INST] Three days. [/INST]"),
]


@pytest.mark.parametrize(("messages", "text"), MISTRAL_PROMPTS, ids=["question", "interview"])
def test_a_mistral_writes_what_generate_writes_under_each_adapter(
    plain_engine, mistral_reference, mistral_tokenizer, messages, text
):
    prompt = mistral_tokenizer.encode(text, add_special_tokens=False)
    jobs = [job(messages=messages, stage=stage, max_new_tokens=32) for stage in ("hpi", "base", *STAGES[1:])]
    assert len({agree(plain_engine, mistral_reference, mistral_tokenizer, each, prompt) for each in jobs}) == 5


@pytest.mark.parametrize("messages", [QUESTION, INTERVIEW], ids=["question", "interview"])
def test_a_real_model_writes_what_generate_writes_under_each_adapter(smol, smol_tokenizer, messages):
    turns = [message.model_dump(exclude_none=True) for message in messages]
    prompt = smol_tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
    jobs = [job(messages=messages, stage=stage, max_new_tokens=8) for stage in ("hpi", "base", *STAGES[1:])]
    hpi, base, *others = (agree(*smol, smol_tokenizer, each, prompt) for each in jobs)
    assert base not in (hpi, *others)


def test_the_any_object_grammar_leaves_a_real_models_json_unchanged():
    engine = load(base_model_id=SMOL, quantization="none")
    messages = chat("user: Ann, 30, has a cough.", 'assistant: {"name": "Ann", "age": 30}', "user: Bob, 52, has gout.")
    messages = [
        *chat("system: Answer with a JSON object only.", "user: Jo, 7."),
        *chat('assistant: {"name": "Jo", "age": 7}'),
        *messages,
    ]
    free = engine.generate(job(messages=messages, max_new_tokens=40))
    held = engine.generate(job(messages=messages, max_new_tokens=40, format="json"))
    assert held.text == free.text
    assert held.json == json.loads(free.text) != {}


def test_unquantised_on_a_cpu_is_generate_in_float32(tiny_mistral, mistral_tokenizer):
    adapters = stage_adapters(tiny_mistral)
    engine = load(adapters, base_model_id=str(tiny_mistral), quantization="none")
    prompt = mistral_tokenizer.encode(MISTRAL_PROMPTS[0][1], add_special_tokens=False)
    generation = job(messages=QUESTION, stage="ddx", max_new_tokens=32)
    agree(engine, reference_model(tiny_mistral, adapters, quantized=False), mistral_tokenizer, generation, prompt)
    assert engine.info.fingerprints["ddx"]["dtype"] == "float32"


def test_the_repetition_penalty_is_that_of_generate(plain_engine, mistral_reference, mistral_tokenizer):
    prompt = mistral_tokenizer.encode(MISTRAL_PROMPTS[0][1], add_special_tokens=False)
    generation = job(messages=QUESTION, stage="pe", max_new_tokens=48, repetition_penalty=1.5)
    text = agree(plain_engine, mistral_reference, mistral_tokenizer, generation, prompt, repetition_penalty=1.5)
    assert text != plain_engine.generate(job(messages=QUESTION, stage="pe", max_new_tokens=48)).text


def test_compatibility_mode_has_the_old_services_tokens_and_text(tiny_mistral, mistral_reference, mistral_tokenizer):
    engine = load(stage_adapters(tiny_mistral), base_model_id=str(tiny_mistral), compat=True, runner="auto")
    messages = chat("system: Dropped.", "assistant: Hello.", "user: a </s> b", "assistant: Yes?", "user: Pain")
    prompt = mistral_tokenizer(" Hello.</s><s>[INST] a </s> b [/INST] Yes?</s><s>[INST] Pain [/INST]").input_ids
    agree(engine, mistral_reference, mistral_tokenizer, job(messages=messages, stage="cdf", max_new_tokens=32), prompt)

    prompt = mistral_tokenizer(MISTRAL_PROMPTS[1][1]).input_ids
    assert prompt[:2] == [mistral_tokenizer.bos_token_id] * 2
    agree(engine, mistral_reference, mistral_tokenizer, job(messages=INTERVIEW, stage="hpi", max_new_tokens=32), prompt)

    free = run(engine, job(stage="pe", max_new_tokens=8))[0][-1]
    as_json = run(engine, job(stage="pe", max_new_tokens=8, format="json"))[0][-1]
    assert as_json.sequence.tokens == free.sequence.tokens, "no grammar applies"
    assert (engine.info.runner, engine.info.fingerprints["pe"]["compat"]) == ("plain", True)


@pytest.mark.parametrize("length", [7, 8, 9, 20])
def test_a_sliding_window_agrees_with_generate(windowed, mistral_tokenizer, length):
    engine, model = windowed
    generation = job(raw_prompt=" ".join(["the", "chest", "pain", "of"][at % 4] for at in range(length - 1)))
    last = run(engine, generation.model_copy(update={"stage": "hpi", "max_new_tokens": 12}))[0][-1]
    prompt = last.sequence.tokens[: last.result.prompt_tokens]
    assert len(prompt) == length
    assert last.sequence.tokens[length:] == generate(model, "hpi", prompt, 12)


@pytest.fixture(scope="module")
def windowed(tiny_mistral, tmp_path_factory):
    base = shutil.copytree(tiny_mistral, tmp_path_factory.mktemp("window") / "mistral")
    edit_json(base / "config.json", sliding_window=8)
    adapters = stage_adapters(tiny_mistral)
    return load(adapters, base_model_id=str(base), base_model_alias=str(tiny_mistral)), reference_model(base, adapters)


def test_another_architecture_writes_what_generate_writes(tmp_path, mistral_tokenizer):
    config = AutoConfig.for_model("gpt2", vocab_size=512, n_embd=32, n_layer=2, n_head=2, n_positions=64)
    config.update({"initializer_range": 0.3, "bos_token_id": 1, "eos_token_id": 2})
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(tmp_path / "gpt")
    mistral_tokenizer.save_pretrained(tmp_path / "gpt")
    engine = load(base_model_id=str(tmp_path / "gpt"), quantization="none", runner="auto")
    last = run(engine, job(max_new_tokens=20))[0][-1]
    prompt = torch.tensor([last.sequence.tokens[: last.result.prompt_tokens]])
    assert last.sequence.tokens == model.generate(prompt, max_new_tokens=20, do_sample=False)[0].tolist()
    assert (engine.info.runner, engine.info.context_size) == ("plain", 64)
