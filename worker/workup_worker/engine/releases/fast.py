"""Loads adapters into the fast runner. They are read and packed beside the steps, and placed between two of them."""

from functools import partial

import numpy as np
import torch
from transformers import AutoConfig

from workup.errors import SetupError
from workup.system import Settings
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.reference import consult
from workup_worker.engine.models import Adapter, Unsuited
from workup_worker.engine.releases.reading import Reader
from workup_worker.engine.releases.residents import BetweenSteps
from workup_worker.engine.runners.paged.coverage import check_adapter
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import COMPARED, SelfCheck, logit_error, probe
from workup_worker.engine.types import Chunk, Source, Sources

# No job's sequence has this number.
_PROBE = -1
_DIVERGED = "Its training may have diverged."


class FastLoader:
    def __init__(self, settings: Settings, sources: Sources, runner: FastRunner, between_steps: BetweenSteps) -> None:
        self._runner, self._between_steps = runner, between_steps
        self._tokens = probe(runner.spec.vocabulary, torch.device(sources.device))
        self._config = AutoConfig.from_pretrained(sources.base.folder, trust_remote_code=False)
        self._weights = Checkpoint(settings, sources, self._config.tie_word_embeddings)
        self._reader = Reader(self._config, self._weights)
        # A start with no adapter has not tried their kernels on this device. The CPU's are the same everywhere.
        self._is_proven = bool(sources.adapters) or runner.traits["backend"] == "cpu"

    def check(self, adapters: dict[str, Source]) -> None:
        try:
            for stage, adapter in adapters.items():
                check_adapter(stage, adapter, self._runner.spec)
        except Unsuited as reason:
            raise SetupError(f"The worker has the fast runner, and {reason}. Train it as plain LoRA.") from None

    def load(self, adapters: dict[str, Source]) -> dict[str, int]:
        packed, sizes, expected = {}, {}, dict[str, torch.Tensor]()
        for stage, adapter in adapters.items():
            read = self._reader.read(stage, adapter)
            if not all(
                half.sum(dtype=torch.float32).isfinite() for each in read.values() for half in (each.down, each.up)
            ):
                raise SetupError(f"The {stage} adapter {adapter.name} has weights that are not numbers. {_DIVERGED}")
            packed[adapter.sha256], sizes[adapter.sha256] = self._runner.backend.pack_adapter(read), _size(read)
        if not self._is_proven:
            _, logits = consult(self._config, self._weights, self._weights.stash, adapters, self._tokens, COMPARED)
            expected = dict(zip(adapters, logits[1:], strict=True))
        try:
            self._between_steps(partial(self._add, packed))
            for stage, adapter in adapters.items():
                self._between_steps(partial(self._try, stage, adapter, expected.get(stage)))
        except Exception:
            self.unload(list(packed))
            raise
        self._is_proven = True
        return sizes

    def unload(self, hashes: list[str]) -> None:
        self._between_steps(partial(self._remove, hashes))

    def _add(self, packed: dict[str, object]) -> bool:
        self._runner.add_adapters(packed)
        return True

    def _remove(self, hashes: list[str]) -> bool:
        self._runner.remove_adapters(hashes)
        return True

    def _try(self, stage: str, adapter: Source, expected: torch.Tensor | None) -> bool:
        """Runs it once. `expected` are PEFT's logits. False while the jobs hold all of the cache."""
        runner, what = self._runner, f"The {stage} adapter {adapter.name}"
        tokens = self._tokens[:1] if expected is None else self._tokens
        # With a prompt of one token, no prefix is found and every row has logits.
        if runner.open(_PROBE, adapter.sha256, tokens[:1]) is None:
            return False
        try:
            if not runner.grow(_PROBE, 0, len(tokens)):
                return False
            found = runner.forward([Chunk(_PROBE, 0, tokens, min(len(tokens), COMPARED))])
        finally:
            runner.close(_PROBE)
        if not np.isfinite(found.numpy(force=True)).all():
            raise SetupError(f"{what} gives logits that are not numbers. {_DIVERGED}")
        if expected is not None and (fault := SelfCheck(logit_error(found, expected), invariant=True).fault):
            raise SetupError(f"{what} failed the self-check, as {fault}.")
        return True


def _size(adapter: Adapter) -> int:
    return sum(lora.down.nbytes + lora.up.nbytes for lora in adapter.values())
