"""What the worker does with a card or a driver that this machine lacks. torch is told that it has them."""

import os
import subprocess
import sys

import pytest
import torch
from transformers import MambaConfig, MambaForCausalLM

from tests.support.engines import job, load, stage_adapters
from tests.support.models import solo_logits, tokens
from workup.errors import SetupError
from workup_worker.engine.backends import BACKENDS
from workup_worker.engine.loading.device import choose_device
from workup_worker.engine.models.spec import Unsupported
from workup_worker.engine.runners import plain
from workup_worker.engine.runners.paged.selfcheck import logit_error


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def have(driver, card=None):
        """`driver` may be followed by the compute capability of a card that torch does not find."""
        driver, _, capability = driver.partition(" ")
        answers = f"case $1 in *compute_cap) echo {capability or 8.6};; *) echo {driver};; esac"
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answers}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        found = {
            "is_available": bool(card),
            "device_count": int(bool(card)),
            "get_device_capability": card,
            "get_device_name": "Tesla",
            "get_arch_list": ["sm_75", "sm_80", "sm_90a", "compute_120"],
        }
        for name, value in found.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)

    return have


@pytest.mark.parametrize(
    ("driver", "card", "said"),
    [
        ("550.54.15", None, r"driver is 550\.54\.15, and torch's CUDA 13\.0 needs 580.*WORKUP_CUDA=cu126"),
        ("470.1", None, r"driver is 470\.1.*Update the driver\.$"),
        ("570.1 12.0", None, r"needs 580 or later\. Update the driver\.$"),
        ("570.1", (12, 0), r"Tesla \(sm_120\) is too new.*Update the driver to 580"),
        ("580.1", None, "CUDA_VISIBLE_DEVICES"),
        ("580.1", (7, 0), r"Tesla \(sm_70\) is too old.*WORKUP_CUDA=cu126"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_never_passed_over_in_silence(machine, driver, card, said):
    machine(driver, card)
    with pytest.raises(SetupError, match=said) as refusal:
        choose_device("cuda")
    device, warning = choose_device("auto")
    assert device == "cpu" and refusal.value.message.endswith(warning.removeprefix("The worker runs on the CPU."))


@pytest.mark.parametrize("card", [(7, 5), (8, 9), (9, 0)])
def test_a_card_of_a_generation_that_torch_was_built_for_is_used(machine, card):
    machine("580.1", card)
    assert choose_device("auto") == ("cuda", None)


@pytest.mark.parametrize(
    ("card", "interpret", "said"),
    [((7, 5), "0", r"8\.0 or later, and the Tesla has 7\.5"), ((9, 0), "0", "C compiler"), ((9, 0), "1", "INTERPRET")],
)
def test_the_triton_back_end_says_what_it_lacks(machine, monkeypatch, card, interpret, said):
    machine("580.1", card)
    monkeypatch.setenv("TRITON_INTERPRET", interpret)
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(Unsupported, match=said):
        BACKENDS["triton"].require(torch.device("cuda"))


def test_a_card_without_bfloat16_gets_float16_and_long_prompts_in_pieces(tiny_mistral, plain_engine, monkeypatch):
    monkeypatch.setattr(plain, "_lacks_bfloat16", lambda device: True)
    engine, lengths = load(stage_adapters(tiny_mistral), base_model_id=str(tiny_mistral)), []
    embedding = engine.runner.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, given: lengths.append(given[0].shape[1]))
    found, expected = (solo_logits(each.runner, "pe", tokens(1100)) for each in (engine, plain_engine))
    assert lengths == [512, 512, 76] and logit_error(found, expected) < 0.04
    assert engine.info.fingerprints["pe"]["dtype"] == "float16" and engine.generate(job(max_new_tokens=2)).text


def test_a_recurrent_model_still_gets_its_prompt_whole(monkeypatch):
    model = MambaForCausalLM(MambaConfig(vocab_size=512, hidden_size=16, num_hidden_layers=1)).eval()
    expected = solo_logits(plain.PlainRunner(model), None, tokens(20))
    monkeypatch.setattr(plain, "_lacks_bfloat16", lambda device: True)
    monkeypatch.setattr(plain, "_PREFILL_CHUNK_TOKENS", 7)
    assert torch.equal(solo_logits(plain.PlainRunner(model), None, tokens(20)), expected)


def test_the_plain_runner_turns_cudnn_attention_off(plain_engine):
    assert not torch.backends.cuda.cudnn_sdp_enabled()


LOAD = """
import sys
import workup_worker.engine
import bitsandbytes, transformers

model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
print(model.use_kernels, [name for name, module in sys.modules.items() if module and name.startswith("kernels")])
"""


def test_no_library_can_fetch_kernels_even_when_asked_to(tiny_mistral):
    environment = os.environ | {"USE_HUB_KERNELS": "YES", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", LOAD, tiny_mistral], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "False []", done.stderr


def test_running_out_of_memory_while_quantising_is_called_that(tiny_mistral, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 112.00 MiB")

    monkeypatch.setattr("bitsandbytes.functional.quantize_4bit", full)
    for runner in ("plain", "auto"):
        with pytest.raises(SetupError, match="ran out of memory"):
            load(base_model_id=str(tiny_mistral), runner=runner)
