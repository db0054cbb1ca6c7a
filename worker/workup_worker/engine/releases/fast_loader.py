"""Loads adapters into the fast runner. They are read and packed while steps run, and placed between two steps."""

from functools import partial

import torch
from transformers import AutoConfig

from workup.errors import SetupError
from workup.system import Settings
from workup_worker.engine.backends.interface import MAX_STEP_TOKENS
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.reference_cache import reference_outputs
from workup_worker.engine.models import Adapter, Unsupported
from workup_worker.engine.releases.adapter_cache import BetweenSteps
from workup_worker.engine.releases.lora_reader import read_adapter
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import (
    COMPARED_TOKENS,
    MIN_BATCH_SEQUENCES,
    compare_logits,
    self_check_tokens,
)
from workup_worker.engine.runners.paged.supported import check_adapter
from workup_worker.engine.types import Chunk, ModelSource, ModelSources

_DIVERGED = "Its training may have diverged."
# Logits by stage, where None is the bare base.
_ByStage = dict[str | None, torch.Tensor]


class FastAdapterLoader:
    def __init__(
        self, settings: Settings, sources: ModelSources, runner: FastRunner, between_steps: BetweenSteps
    ) -> None:
        self._runner, self._between_steps = runner, between_steps
        self._tokens = self_check_tokens(runner.spec.vocabulary, torch.device(sources.device))
        self._config = AutoConfig.from_pretrained(sources.base.folder, trust_remote_code=False)
        self._weights = Checkpoint(settings, sources, self._config.tie_word_embeddings)
        # A worker that started without adapters has not yet checked the LoRA kernels on this device. The CPU's kernels
        # need no check, because they are the same everywhere.
        self._lora_kernels_checked = bool(sources.adapters) or runner.fingerprint_fields["backend"] == "cpu"

    def check(self, adapters: dict[str, ModelSource]) -> None:
        try:
            for stage, adapter in adapters.items():
                check_adapter(stage, adapter, self._runner.spec)
        except Unsupported as reason:
            raise SetupError(f"The worker has the fast runner, and {reason}. Train it as plain LoRA.") from None

    def load(self, adapters: dict[str, ModelSource]) -> dict[str, int]:
        packed, sizes, expected = {}, {}, _ByStage()
        for stage, adapter in adapters.items():
            read = read_adapter(self._config, self._weights, stage, adapter)
            if not all(
                half.sum(dtype=torch.float32).isfinite() for each in read.values() for half in (each.down, each.up)
            ):
                raise SetupError(f"The {stage} adapter {adapter.name} has weights that are not numbers. {_DIVERGED}")
            packed[adapter.sha256], sizes[adapter.sha256] = self._runner.backend.pack_adapter(read), _size(read)
        if not self._lora_kernels_checked:
            _, rows = reference_outputs(
                self._config, self._weights, self._weights.tensor_cache, adapters, self._tokens, COMPARED_TOKENS
            )
            expected = dict(zip([None, *adapters], rows, strict=True))
        tokens, logits = self._tokens if expected else self._tokens[:2], _ByStage()
        keys: dict[str | None, str | None] = {None: None, **{stage: each.sha256 for stage, each in adapters.items()}}

        def add_and_probe() -> bool:
            if packed:
                self._runner.add_adapters(packed)
                packed.clear()
            return self._probe(keys, tokens, logits)

        try:
            self._between_steps(add_and_probe)
            for stage, adapter in adapters.items():
                _check_logits(f"The {stage} adapter {adapter.name}", stage, logits, expected)
        except Exception:
            self.unload(list(sizes))
            raise
        self._lora_kernels_checked = True
        return sizes

    def unload(self, hashes: list[str]) -> None:
        self._between_steps(partial(self._remove, hashes))

    def _remove(self, hashes: list[str]) -> bool:
        self._runner.remove_adapters(hashes)
        return True

    def _probe(self, keys: dict[str | None, str | None], tokens: list[int], logits: _ByStage) -> bool:
        """Runs one step for as many of the stages that `logits` lacks as fit. Returns True once it has them all."""
        runner, wanted, chunks = self._runner, min(len(tokens), COMPARED_TOKENS), {}
        stages = [stage for stage in keys if stage not in logits][
            : min(MIN_BATCH_SEQUENCES, MAX_STEP_TOKENS // len(tokens))
        ]
        # Negative ids cannot collide with those of jobs.
        numbers = dict(enumerate(stages, -len(stages)))
        try:
            for number, stage in numbers.items():
                # With a prompt of one token, no prefix is found and every row has logits.
                if runner.open(number, keys[stage], tokens[:1]) is None or not runner.grow(number, 0, len(tokens)):
                    break
                chunks[stage] = Chunk(number, 0, tokens, wanted)
            if chunks:
                logits |= zip(chunks, runner.forward(list(chunks.values())).cpu().split(wanted), strict=True)
        finally:
            for number in numbers:
                runner.close(number)
        return len(logits) == len(keys)


def _check_logits(what: str, stage: str, logits: _ByStage, expected: _ByStage) -> None:
    if not logits[stage].isfinite().all():
        raise SetupError(f"{what} gives logits that are not numbers. {_DIVERGED}")
    if expected and (fault := compare_logits([logits[None], logits[stage]], [expected[None], expected[stage]]).fault):
        raise SetupError(f"{what} failed the self-check, as {fault}.")


def _size(adapter: Adapter) -> int:
    return sum(lora.down.nbytes + lora.up.nbytes for lora in adapter.values())
