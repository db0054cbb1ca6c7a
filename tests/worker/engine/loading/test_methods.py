"""Each kind of adapter that PEFT has gives the logits that it was trained to and changes no others, or is refused."""

import copy
import dataclasses
import re
import shutil
import typing
import warnings

import peft
import pytest
import torch
from bitsandbytes import functional
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import config as lora
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.support.engines import edit_json
from tests.support.models import describe, make_base, tokens
from workup.errors import SetupError
from workup_worker.engine import load_engine
from workup_worker.engine.loading import peft_methods
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.runners.paged.selfcheck import logit_error
from workup_worker.engine.runners.selection import choose_runner
from workup_worker.engine.types import Chunk

pytestmark = pytest.mark.filterwarnings("ignore")

PROMPT = tokens(12)
# Training moves the logits by at least EFFECT, and bfloat16 by less than ROUNDING.
EFFECT, ROUNDING = 0.15, 0.04
TARGETS = ["v_proj", "down_proj"]

PLAIN = {
    **{f"init_{way}": {"init_lora_weights": way} for way in (False, "gaussian", "orthogonal")},
    "eva": {"init_lora_weights": "eva", "eva_config": lora.EvaConfig()},
    "rslora": {"use_rslora": True, "lora_dropout": 0.5},
    "patterns": {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"down_proj": 32}},
    "some_layers": {"layers_to_transform": [0], "layers_pattern": "layers", "exclude_modules": ["v_proj"]},
}
EXTENDED = {
    **{f"init_{way}": {"init_lora_weights": way} for way in ("mica", "nora", "lora_ga")},
    "dora": {"use_dora": True},
    "lora_bias": {"lora_bias": True},
    "bias_where_the_base_has_none": {"bias": "all"},
    "fan_in_fan_out": {"fan_in_fan_out": True},
    "qalora": {"use_qalora": True},
    "saved_norm": {"modules_to_save": ["norm"]},
    "parameters": {"target_parameters": ["up_proj.weight"]},
    "configs_of_unused_starts": {"corda_config": lora.CordaConfig(), "astra_config": lora.AstraConfig()},
}
# PEFT cannot combine these kinds with each other.
ON_EMBEDDINGS = {
    "lora": {"target_modules": ["embed_tokens", "lm_head"]},
    "tied lora": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "saved": {"modules_to_save": ["embed_tokens", "lm_head"]},
    "tied and saved": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "tokens": {"trainable_token_indices": PROMPT[:3]},
}
ONLY_UNQUANTISED = {
    "velora_config": lora.VeloraConfig(num_groups=4),
    "monteclora_config": lora.MontecloraConfig(buffer_size=2),
    "use_bdlora": lora.BdLoraConfig(["v_proj"], ["down_proj"], nblocks=2),
}
METHOD_OPTIONS = {
    "ADALORA": {"total_step": 10},
    "C3A": {"block_size": 16},
    "IA3": {"feedforward_modules": ["down_proj"]},
    "LN_TUNING": {"target_modules": ["norm"]},
    "PSOFT": {"r": 16},
    "ROAD": {"group_size": 16},
    "SHIRA": {"r": 4},
    "SHADOW": {"target_modules": None},
    "TRAINABLE_TOKENS": {"target_modules": ["embed_tokens"], "token_indices": PROMPT[:3]},
    "VBLORA": {"vector_length": 16, "num_vectors": 8},
    "WAVEFT": {"n_frequency": 50},
}
ON_A_QUANTISED_BASE = {
    *("ADALORA", "BEFT", "BOFT", "C3A", "FOURIERFT", "GRALORA", "HIRA", "LILY", "LN_TUNING", "MISS", "OFT", "PACA"),
    *("SHADOW", "SHIRA", "TRAINABLE_TOKENS", "VBLORA", "VERA", "WAVEFT"),
}


class Trainer:
    """Makes adapters for a small base whose weights lie on NF4's grid, so that quantising hardly moves its logits."""

    def __init__(self, folder, tokenizer_of, **changes):
        sizes = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "tie_word_embeddings": True}
        self.folder, self.base = folder, make_base(folder, "llama", tokenizer_of, **sizes | changes)
        model = AutoModelForCausalLM.from_pretrained(self.base, dtype=torch.bfloat16)
        for name, weight in model.named_parameters():
            if name.endswith("_proj.weight"):
                weight.data = functional.dequantize_4bit(*functional.quantize_4bit(weight.data, quant_type="nf4"))
        model.save_pretrained(self.base)
        self.model = AutoModelForCausalLM.from_pretrained(self.base, dtype=torch.float32)
        self.bare, self.logits = logits_of(self.model), {}

    def start(self, method="LORA", seed=0, **options):
        torch.manual_seed(seed)
        config = peft.PEFT_TYPE_TO_CONFIG_MAPPING[method](
            task_type="CAUSAL_LM", **{"target_modules": TARGETS} | options
        )
        return get_peft_model(copy.deepcopy(self.model), config)

    def train(self, model, **saving):
        """Noise stands for training. Returns the adapter's folder."""
        before = logits_of(model)
        for step in range(12):
            for weight in model.parameters():
                if weight.requires_grad:
                    weight.data += 0.04 * 2**step * torch.randn(weight.shape)
            if logit_error(after := logits_of(model), before) > EFFECT:
                break
        else:
            pytest.fail("The adapter has no effect.")
        self.logits[folder := self.folder / f"adapter{len(self.logits)}"] = after
        model.save_pretrained(folder, **saving)
        return folder

    def adapter(self, **options):
        return self.train(self.start(**options))

    def runner(self, adapters, **settings):
        settings, stage_config = describe(self.base, adapters, **settings)
        return choose_runner(settings, resolve_sources(settings, stage_config))[0]

    def check(self, adapters, runs_on, **settings):
        """Every stage gives the logits of its training, and the base its own, before and after the others ran."""
        runner = self.runner(adapters, **settings)
        assert runner.name == runs_on
        exact = runs_on == "plain" and settings["quantization"] == "none"
        for stage in (None, *adapters, None):
            expected = self.logits[adapters[stage]] if stage else self.bare
            assert logit_error(in_two_steps(runner, stage), expected) < (1e-4 if exact else ROUNDING), stage

    def refusal(self, adapters, **settings):
        with pytest.raises(SetupError) as caught:
            load_engine(*describe(self.base, adapters, **settings))
        assert "\n" not in caught.value.message
        return caught.value.message


@torch.no_grad()
def logits_of(model):
    """A prompt, and then a token on its cache."""
    first = model.eval()(input_ids=torch.tensor([PROMPT[:-1]]), use_cache=True)
    second = model(input_ids=torch.tensor([PROMPT[-1:]]), cache=first.cache, use_cache=True)
    return torch.cat([first.logits[0], second.logits[0]])


def in_two_steps(runner, stage):
    if runner.name == "fast":
        runner.pages.clear()
    runner.open(0, stage, PROMPT)
    logits = [runner.forward([chunk]) for chunk in (Chunk(0, 0, PROMPT[:-1], 11), Chunk(0, 11, PROMPT[-1:], 1))]
    runner.close(0)
    return torch.cat(logits)


@pytest.fixture(scope="module")
def trainer(tmp_path_factory, tiny_mistral):
    with warnings.catch_warnings(action="ignore"):
        return Trainer(tmp_path_factory.mktemp("methods"), tiny_mistral)


@pytest.fixture(scope="module")
def ordinary(trainer):
    return trainer.adapter(seed=100)


@pytest.fixture(scope="module")
def plain_kinds(trainer):
    return {name: trainer.adapter(seed=seed, **PLAIN[name]) for seed, name in enumerate(PLAIN)}


@pytest.fixture(scope="module")
def extended_kinds(trainer):
    kinds = {name: trainer.adapter(seed=seed, **EXTENDED[name]) for seed, name in enumerate(EXTENDED)}
    # PEFT turns it off as it meets a linear layer.
    edit_json(kinds["fan_in_fan_out"] / peft_methods.CONFIG, fan_in_fan_out=True)
    return kinds


@pytest.fixture
def edited(ordinary, tmp_path):
    def edit(**changes):
        edit_json((folder := shutil.copytree(ordinary, tmp_path / "edited")) / peft_methods.CONFIG, **changes)
        return folder

    return edit


def test_every_method_setting_and_initialisation_of_the_installed_peft_is_classed_once():
    assert sorted([*peft_methods.METHODS, *peft_methods.REFUSED_METHODS]) == sorted(
        kind.value for kind in peft.PeftType
    )

    settings = [
        "init_lora_weights",
        *peft_methods.PLAIN_SETTINGS,
        *peft_methods.EXTENSIONS,
        *peft_methods.REFUSED_SETTINGS,
    ]
    assert sorted(settings) == sorted(
        [*(field.name for field in dataclasses.fields(LoraConfig)), "sample_at_inference"]
    )

    _, literal = typing.get_args(typing.get_type_hints(LoraConfig)["init_lora_weights"])
    # PEFT's annotation leaves out LoRA-GA.
    named = {True, False, "lora_ga", *(way.partition("_niter")[0] for way in typing.get_args(literal))}
    ways = [
        *peft_methods.PLAIN_INITIALISATIONS,
        *peft_methods.OTHER_INITIALISATIONS,
        *peft_methods.REFUSED_INITIALISATIONS,
    ]
    assert (set(ways), len(ways)) == (named, len(named))


def test_every_extension_is_tried_here():
    tried = {name for table in (EXTENDED, ON_EMBEDDINGS) for options in table.values() for name in options}
    assert peft_methods.EXTENSIONS - tried - set(ONLY_UNQUANTISED) == {"loftq_config", "lora_ga_config"}


@pytest.mark.parametrize("quantization", ["none", "nf4"])
@pytest.mark.parametrize("runner", ["plain", "fast"])
def test_plain_lora_of_every_kind_runs_on_both_runners(trainer, plain_kinds, runner, quantization):
    trainer.check(plain_kinds, runner, runner=runner, quantization=quantization)


@pytest.mark.parametrize("quantization", ["none", "nf4"])
def test_extended_lora_runs_between_other_adapters(trainer, extended_kinds, ordinary, quantization):
    trainer.check({"first": ordinary, **extended_kinds, "last": ordinary}, "plain", quantization=quantization)


def test_the_fast_runner_names_each_extension_that_it_does_not_support(trainer, extended_kinds):
    for adapter in extended_kinds.values():
        with pytest.raises(SetupError, match=r"it does not support .*, which the pe adapter uses"):
            trainer.runner({"pe": adapter}, runner="fast")


@pytest.mark.parametrize("kind", ON_EMBEDDINGS)
def test_an_adapter_on_tied_embeddings_runs_between_others(trainer, ordinary, kind):
    adapters = {"first": ordinary, "pe": trainer.adapter(**ON_EMBEDDINGS[kind]), "last": ordinary}
    for quantization in ("none", "nf4"):
        trainer.check(adapters, "plain", quantization=quantization)


@pytest.mark.parametrize("later", ["lora", "tokens"])
def test_adapters_that_peft_cannot_combine_are_refused(trainer, later):
    adapters = {"hpi": trainer.adapter(**ON_EMBEDDINGS["saved"]), "pe": trainer.adapter(**ON_EMBEDDINGS[later])}
    assert re.match("The (hpi|pe) adapter .*PEFT cannot combine it", trainer.refusal(adapters))


@pytest.mark.parametrize("setting", ONLY_UNQUANTISED)
def test_a_variant_that_peft_cannot_quantise_runs_unquantised_and_says_so(trainer, ordinary, setting):
    adapters = {"first": ordinary, "pe": trainer.adapter(**{setting: ONLY_UNQUANTISED[setting]})}
    trainer.check(adapters, "plain", quantization="none")
    assert re.search(f"The pe adapter .*It uses {setting}.*WORKUP_QUANTIZATION=none", trainer.refusal(adapters))


@pytest.mark.parametrize("method", sorted(peft_methods.METHODS - {"LORA"}))
def test_another_method_runs_or_says_that_it_needs_an_unquantised_base(trainer, method):
    if method == "ADAMSS":
        pytest.importorskip("sklearn")
    options = {"method": method, **METHOD_OPTIONS.get(method, {})}
    adapters = {stage: trainer.adapter(seed=seed, **options) for seed, stage in enumerate(("pe", "ddx"))}
    trainer.check(adapters, "plain", quantization="none")
    if method in ON_A_QUANTISED_BASE:
        trainer.check(adapters, "plain", quantization="nf4")
    else:
        assert re.search(
            f"The (pe|ddx) adapter .*It uses {method}.*WORKUP_QUANTIZATION=none", trainer.refusal(adapters)
        )


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        *(
            ({"init_lora_weights": way}, f"init_lora_weights={way}, .*path_initial_model_for_weight_conversion")
            for way in ("olora", "OLoRA", "pissa", "pissa_niter_4", "corda", "astra")
        ),
        ({"init_lora_weights": "lora_ga", "lora_ga_config": {"scale": "stable"}}, "lora_ga, .*path_initial_model"),
        ({"init_lora_weights": "loftq"}, "loftq, .*merge_and_unload"),
        ({"kasa_config": {"beta": 0.1}}, "kasa_config, .*merge_and_unload"),
        ({"layer_replication": [[0, 1], [0, 1]]}, "layer_replication, which repeats"),
        *(({"alora_invocation_tokens": bad}, "not a list of token ids") for bad in ([], "[/INST]", [5, -1], [True])),
        ({"alora_invocation_tokens": [5], "task_type": None}, "only with task_type CAUSAL_LM"),
        ({"arrow_config": {"top_k": 2}}, "arrow_config"),
        ({"megatron_config": {"num_layers": 1}}, "megatron_config"),
        ({"peft_type": "PVERA", "sample_at_inference": True}, "sample_at_inference"),
        *(({"peft_type": method}, f"uses {method}, which") for method in peft_methods.REFUSED_METHODS),
        ({"peft_type": None}, "has no peft_type"),
        ({"peft_type": "NOVEL"}, "NOVEL, which this version of Workup does not know"),
        ({"init_lora_weights": "novel"}, "novel, which this version of Workup does not know"),
        ({"use_novel": True}, "use_novel, which this version of Workup does not know"),
        ({"novel_size": 4, "peft_version": "0.100.0.dev0@abc"}, "novel_size, which this version"),
    ],
    ids=lambda value: None if isinstance(value, dict) else value[:30],
)
def test_what_cannot_run_is_refused_by_name_before_the_base_is_read(trainer, ordinary, edited, changes, said):
    message = trainer.refusal({"hpi": ordinary, "pe": edited(**changes)}, base_model_id="/no/such/base")
    assert re.match(f"The pe adapter .*{said}", message)


def test_an_invocation_beyond_the_vocabulary_is_refused(trainer, edited):
    assert "has the token 1000000 in its" in trainer.refusal({"pe": edited(alora_invocation_tokens=[5, 10**6])})


def test_a_setting_that_the_installed_peft_gains_is_refused(trainer, edited, monkeypatch):
    monkeypatch.setattr(peft_methods, "PLAIN_SETTINGS", peft_methods.PLAIN_SETTINGS - {"qalora_group_size"})
    assert "qalora_group_size, which this version of Workup does not know" in trainer.refusal({"pe": edited()})


def test_a_trainers_note_in_the_config_is_ignored_with_a_warning(trainer, edited):
    adapter = edited(trained_for="3 epochs", merge_weights=True, use_novel=False)
    info = load_engine(*describe(trainer.base, {"pe": adapter})).info
    assert (info.runner, len(info.warnings)) == ("fast", 1)
    assert re.fullmatch("The pe adapter.* are ignored: trained_for.", info.warnings[0])


def test_two_methods_are_refused_with_both_names(trainer, ordinary):
    message = trainer.refusal({"hpi": ordinary, "pe": trainer.adapter(method="OFT")})
    assert "the hpi adapter uses LORA and the pe adapter uses OFT" in message


@pytest.mark.parametrize("way", ["olora", "pissa"])
def test_the_conversion_that_a_refusal_gives_works(trainer, tmp_path, way):
    model = trainer.start(init_lora_weights=way)
    model.peft_config["default"].init_lora_weights = True
    model.save_pretrained(start := tmp_path / "start")
    model.peft_config["default"].init_lora_weights = way
    converted = trainer.train(model, path_initial_model_for_weight_conversion=str(start))
    trainer.check({"pe": converted}, "fast", quantization="nf4")


@pytest.mark.parametrize("quantization", ["none", "nf4"])
@pytest.mark.parametrize("rewrite", ["olora_init", "in place", "replication"])
def test_a_change_of_the_base_that_no_table_foresees_is_refused(
    trainer, ordinary, edited, monkeypatch, rewrite, quantization
):
    def reset(layer, name, _):
        if "pe" in name.split("-") and rewrite == "olora_init":
            layer.olora_init(name)
        elif "pe" in name.split("-"):
            layer.get_base_layer().weight.data.view(torch.uint8).view(-1)[-1] ^= 1

    if rewrite == "replication":
        monkeypatch.setattr("workup_worker.engine.loading.sources.check_methods", lambda adapters: None)
    else:
        monkeypatch.setattr(peft.tuners.lora.LoraLayer, "reset_lora_parameters", reset)
    adapter = edited(layer_replication=[[0, 1]] if rewrite == "replication" else None)
    message = trainer.refusal({"hpi": ordinary, "pe": adapter}, runner="plain", quantization=quantization)
    assert re.match(r"The pe adapter .* changes \S*layers\.0\.\S+, which other stages share", message)


def test_trained_biases_of_the_base_are_refused(tmp_path, tiny_mistral):
    biased = Trainer(tmp_path, tiny_mistral, attention_bias=True)
    assert 'v_proj.bias, which other stages share. Train it with bias="none"' in biased.refusal(
        {"pe": biased.adapter(bias="lora_only")}
    )


def test_a_saved_copy_of_the_embeddings_may_differ_by_rounding_and_no_more(trainer):
    adapter = trainer.adapter(target_modules=["embed_tokens"])
    saved = load_file(file := adapter / "adapter_model.safetensors")
    (key,) = (key for key in saved if "base_layer" in key)
    save_file({**saved, key: saved[key] * 1.003}, file)
    runner = trainer.runner({"pe": adapter}, quantization="none")
    assert torch.equal(
        in_two_steps(runner, None), in_two_steps(trainer.runner({}, runner="plain", quantization="none"), None)
    )

    # Two rows change places, which leaves their sum as it was.
    saved[key][[1, 2]] = saved[key][[2, 1]]
    save_file(saved, file)
    assert "changes model.embed_tokens.weight" in trainer.refusal({"pe": adapter}, quantization="none")
