"""Trains adapters on a CPU: the example's on AgentClinic, or a stage file's further on what `workup dataset` wrote.

python examples/train_adapters.py agentclinic_medqa_extended.jsonl --visits VISITS.csv --out workup/example
python examples/train_adapters.py reviewed.jsonl --stages stages.toml --out FOLDER
"""

import argparse
import json
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import bitsandbytes.functional as bnb
import torch
from agentclinic import Case, read_cases
from endings import Lesson
from histories import varied, visits
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from pydantic import ValidationError
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from workup.errors import SetupError, WorkupError, explain
from workup.stages import EXAMPLE_MODEL, Lineup, load_lineup
from workup.system import Settings, load_settings, read_text
from workup.types import Example, Generation
from workup_worker.engine.prompt.rendering import Renderer

# Small enough to ship, and only in the upper half of the layers, which halves the backward pass.
LORA = {
    "task_type": "CAUSAL_LM",
    "r": 4,
    "lora_alpha": 16,
    "target_modules": ["q_proj", "k_proj", "v_proj", "o_proj", "down_proj"],
    "layers_to_transform": list(range(16, 32)),
}
LEARNING_RATE = 2e-3
WARM_UP = 8
# A step is one case.
STEPS = {"hpi": 300, "pe": 70, "ddx": 90, "cdf": 50}
# Then, more gently, on how lists end.
ENDING_RATE, ENDING_STEPS = 1e-3, {"hpi": 120, "ddx": 50, "cdf": 30}
# For reviewers' corrections, which are few: gentler steps, and several passes.
REVIEWED_RATE, REVIEWED_PASSES = 5e-4, 3

Tokens = tuple[list[int], list[int]]


def as_tokens(examples: list[tuple[Generation, str]], tokenizer: Any) -> list[Tokens]:
    renderer, end = Renderer(tokenizer, tokenizer.chat_template), tokenizer.eos_token_id
    return [
        (renderer.render(generation).tokens, [*tokenizer.encode(target, add_special_tokens=False), end])
        for generation, target in examples
    ]


def encode(cases: list[Case], stage: str, lineup: Lineup, tokenizer: Any) -> list[Tokens]:
    return as_tokens([(case.generation(stage, lineup), case.targets[stage]) for case in cases], tokenizer)


def lessons(cases: list[Case], stage: str, lineup: Lineup, tokenizer: Any) -> list[tuple[list[int], Lesson]]:
    chance, prompts = random.Random(1), (prompt for prompt, _ in encode(cases, stage, lineup, tokenizer))
    found = [
        (prompt, Lesson(case.targets[stage], tokenizer, chance)) for case, prompt in zip(cases, prompts, strict=True)
    ]
    return chance.sample(found, len(found))


def target_logits(model: Any, prompt: list[int], target: list[int]) -> torch.Tensor:
    tokens = torch.tensor([prompt + target[:-1]], device=model.device)
    hidden = model.get_decoder()(input_ids=tokens, use_cache=False).last_hidden_state[0]
    return model.get_output_embeddings()(hidden[-len(target) :]).float()


def target_loss(model: Any, prompt: list[int], target: list[int] | Lesson) -> torch.Tensor:
    """The mean cross-entropy of the target's tokens, or a lesson's own loss."""
    if isinstance(target, Lesson):
        return target.loss(target_logits(model, prompt, target.tokens))
    logits = target_logits(model, prompt, target)
    return torch.nn.functional.cross_entropy(logits, torch.tensor(target, device=model.device))


def load_base(name: str = EXAMPLE_MODEL) -> Any:
    """With the weights that NF4 leaves, held in bf16: what the adapters will meet, but faster to train on."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            packed = bnb.quantize_4bit(layer.weight.data, quant_type="nf4", compress_statistics=True)
            layer.weight.data = bnb.dequantize_4bit(*packed)
    return model


def train(
    model: Any, examples: Sequence[tuple[list[int], list[int] | Lesson]], steps: int, rate: float = LEARNING_RATE
) -> None:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, rate, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / WARM_UP, 1 - step / steps))
    shuffler = random.Random(0)
    order = [each for _ in range(steps // len(examples) + 1) for each in shuffler.sample(examples, len(examples))]
    start, losses = time.monotonic(), []
    for step, example in enumerate(order[:steps], 1):
        loss = target_loss(model, *example)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
        if step % 20 == 0 or step == steps:
            recent = losses[-20:]
            print(f"  step {step}/{steps}: loss {sum(recent) / len(recent):.3f}, {time.monotonic() - start:.0f} s")


def save(model: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: weight.bfloat16() for name, weight in get_peft_model_state_dict(model).items()}
    save_file(weights, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "base_model_name_or_path": EXAMPLE_MODEL, **LORA}
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")


def train_the_example(options: argparse.Namespace) -> None:
    lineup, (cases, _) = load_lineup(Settings(stages="example")), read_cases(options.data)
    if unknown := set(options.stage or ()) - set(lineup.chain):
        raise SetupError(f"The example has no stage {min(unknown)}.")
    histories = [*cases, *varied(cases, len(cases)), *(visits(options.visits) if options.visits else ())]
    tokenizer, base = AutoTokenizer.from_pretrained(EXAMPLE_MODEL), load_base()
    for stage in options.stage or lineup.chain:
        print(stage)
        torch.manual_seed(0)
        model = get_peft_model(base, LoraConfig(**LORA))
        taught = histories if stage == "hpi" else cases
        train(model, encode(taught, stage, lineup, tokenizer), options.steps or STEPS[stage])
        if stage in ENDING_STEPS:
            train(model, lessons(taught, stage, lineup, tokenizer), options.steps or ENDING_STEPS[stage], ENDING_RATE)
        save(model, options.out / stage)
        base = model.unload()


def train_further(options: argparse.Namespace, lines: list[str]) -> None:
    """Each stage of the export goes on from the adapter that the stage file names."""
    settings, reviewed = load_settings(), []
    lineup = load_lineup(settings.model_copy(update={"stages": options.stages or settings.stages}))
    for number, line in enumerate(lines, 1):
        try:
            reviewed += [Example.model_validate_json(line)] if line.strip() else []
        except ValidationError as error:
            raise SetupError(f"{options.data}, line {number}: {explain(error)}") from None
    for stage in options.stage or dict.fromkeys(each.stage for each in reviewed):
        chats = [each.messages for each in reviewed if each.stage == stage]
        if not (chats and stage in lineup.adapters) or lineup.stages[stage].chat_template not in (None, "base"):
            raise SetupError(f"{stage} needs examples, an adapter in the stage file, and the base's chat template.")
        print(f"{stage}: {len(chats)} examples, from {lineup.adapters[stage]}")
        name = settings.base_model_id or PeftConfig.from_pretrained(lineup.adapters[stage]).base_model_name_or_path
        tokenizer = AutoTokenizer.from_pretrained(name)
        examples = as_tokens([(Generation(messages=chat[:-1]), chat[-1]["content"]) for chat in chats], tokenizer)
        torch.manual_seed(0)
        model = PeftModel.from_pretrained(load_base(name), lineup.adapters[stage], is_trainable=True)
        train(model, examples, options.steps or REVIEWED_PASSES * len(examples), REVIEWED_RATE)
        model.save_pretrained(options.out / stage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="AgentClinic's cases, or a file from `workup dataset`")
    parser.add_argument("--out", type=Path, required=True, help="gets a folder for each stage")
    parser.add_argument("--visits", type=Path, help="ACI-Bench's clinicalnlp_taskB_test1.csv, for real dialogue")
    parser.add_argument("--stages", help="the stage file whose adapters to go on from; default: WORKUP_STAGES")
    parser.add_argument("--stage", action="append", help="default: all")
    parser.add_argument("--steps", type=int, help=f"default: {STEPS}, or {REVIEWED_PASSES} passes over an export")
    options = parser.parse_args()
    try:
        text = read_text(options.data)
        if text.startswith('{"OSCE_Examination"'):
            train_the_example(options)
        elif text.strip():
            train_further(options, text.split("\n"))
        else:
            raise SetupError(f"{options.data} is empty.")
    except WorkupError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
