"""TRL's trainer on tokens that are already made, with progress and checkpoints."""

import json
import math
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import datasets
import torch
from tqdm import tqdm
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from workup.errors import SetupError
from workup.types.training import TrainingOptions
from workup_worker.training.examples import StageExamples
from workup_worker.training.tokens import Tokens

# transformers' label for a token that has no loss.
_IGNORED = -100
_CHECKPOINT_SECONDS = 60
_REPORTS = 10
# The trainer writes it last.
_CHECKPOINT_STATE = "trainer_state.json"


def say(text: str) -> None:
    tqdm.write(text, file=sys.stderr)


class Progress(TrainerCallback):
    """Shows a bar on a terminal and the losses anywhere, and asks for a checkpoint each minute."""

    def __init__(self, stage: str) -> None:
        self._stage, self._saved = stage, time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = tqdm(desc=self._stage, initial=state.global_step, total=state.max_steps, disable=None, leave=False)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()
        control.should_save |= time.monotonic() - self._saved > _CHECKPOINT_SECONDS

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        when = f"step {state.global_step} of {state.max_steps}" if state.global_step else "before training"
        for key, name in {"loss": "loss", "eval_loss": "held-out loss"}.items():
            if key in logs:
                say(f"{self._stage}, {when}: {name} {logs[key]:.3f}")
                if not math.isfinite(logs[key]):
                    raise SetupError(f"The {name} is not a number. Start again with a lower --learning-rate.")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()


class CpuTrainer(SFTTrainer):
    """Gives TRL's loss, but computes logits only for the answer.

    On a CPU, TRL computes them for the prompt too, which takes about half of a small model's training time.
    """

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if return_outputs or self.aux_loss_enabled:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        # A batch is one example, which ends with its answer.
        (labels,) = inputs["labels"]
        answer = labels[labels != _IGNORED]
        # Given as a count, these positions would become a slice, for which torch copies the output layer's weights.
        kept = torch.arange(-len(answer) - 1, 0)
        tokens = {name: each for name, each in inputs.items() if name != "labels"}
        logits = model(**tokens, use_cache=False, logits_to_keep=kept).logits[0, -len(kept) : -1]
        loss = torch.nn.functional.cross_entropy(logits.float(), answer, reduction="sum")
        return loss / (len(answer) if num_items_in_batch is None else num_items_in_batch)


def fit(model: Any, tokenizer: Any, data: StageExamples, options: TrainingOptions, checkpoints: Path) -> None:
    """Goes on from the last whole checkpoint in that folder, if there is one."""
    datasets.disable_progress_bars()
    on_cpu, is_measured = model.device.type == "cpu", bool(data.held_out)
    steps = math.ceil(options.epochs * math.ceil(len(data.training) / options.batch_size))
    arguments = SFTConfig(
        output_dir=str(checkpoints),
        num_train_epochs=options.epochs,
        learning_rate=options.learning_rate,
        warmup_steps=steps // 20,
        seed=options.seed,
        # One example at a time needs no padding, and the least memory.
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=options.batch_size,
        pad_to_multiple_of=None,
        max_length=None,
        use_cpu=on_cpu,
        # The base computes in its own type. With `bf16`, TRL would round the adapter's weights at every step.
        bf16=False,
        fp16=model.dtype == torch.float16,
        gradient_checkpointing=not on_cpu,
        eval_strategy="epoch" if is_measured else "no",
        save_strategy="epoch",
        save_total_limit=2,
        logging_steps=math.ceil(steps / _REPORTS),
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
        dataloader_pin_memory=False,
    )
    trainer = (CpuTrainer if on_cpu else SFTTrainer)(
        model,
        arguments,
        train_dataset=_dataset([data.tokens[line] for line in data.training]),
        eval_dataset=_dataset([data.tokens[line] for line in data.held_out]) if is_measured else None,
        processing_class=tokenizer,
        callbacks=[Progress(data.stage)],
    )
    trainer.remove_callback(PrinterCallback)
    if last := _last_checkpoint(checkpoints):
        say(f"{data.stage}: resuming after step {last.name.removeprefix('checkpoint-')}.")
    elif is_measured:
        trainer.evaluate()
    trainer.train(resume_from_checkpoint=last and str(last))


def _dataset(examples: list[Tokens]) -> Any:
    rows = [{"input_ids": prompt + answer, "labels": [_IGNORED] * len(prompt) + answer} for prompt, answer in examples]
    return datasets.Dataset.from_list(rows)


def _last_checkpoint(folder: Path) -> Path | None:
    """Those that a stop left half written are deleted."""
    found = []
    for each in folder.glob("checkpoint-*"):
        try:
            found.append((json.loads((each / _CHECKPOINT_STATE).read_bytes())["global_step"], each))
        except (OSError, ValueError):
            shutil.rmtree(each)
    return max(found)[1] if found else None
