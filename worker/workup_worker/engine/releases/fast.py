"""Loads adapters into the fast runner. They are read and packed beside the steps, and placed between two of them."""

from dataclasses import replace
from functools import partial

import torch

from workup.errors import SetupError
from workup.system import Settings
from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.reference import consult
from workup_worker.engine.models import Adapter, Unsuited
from workup_worker.engine.releases.residents import BetweenSteps
from workup_worker.engine.runners.paged.coverage import check_adapter, covered
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.runners.paged.selfcheck import COMPARED, SelfCheck, logit_error, probe
from workup_worker.engine.types import Chunk, Source, Sources

# No job's sequence has this number.
_PROBE = -1


class FastLoader:
    def __init__(self, settings: Settings, sources: Sources, runner: FastRunner, between_steps: BetweenSteps) -> None:
        self._settings, self._sources, self._runner, self._between_steps = settings, sources, runner, between_steps
        self._tokens = probe(runner.spec.vocabulary, torch.device(sources.device))

    def check(self, adapters: dict[str, Source]) -> None:
        try:
            for stage, adapter in adapters.items():
                check_adapter(stage, adapter, self._runner.spec)
        except Unsuited as reason:
            raise SetupError(f"The worker has the fast runner, and {reason}. Train it as plain LoRA.") from None

    def load(self, adapters: dict[str, Source]) -> dict[str, int]:
        config, _ = covered(replace(self._sources, adapters={}))
        weights = Checkpoint(self._settings, self._sources, config.tie_word_embeddings)
        (_, *read), expected = consult(config, weights, weights.stash, adapters, self._tokens, COMPARED)
        by_hash = {adapter.sha256: each for adapter, each in zip(adapters.values(), read, strict=True)}
        packed = {sha256: self._runner.backend.pack_adapter(each) for sha256, each in by_hash.items()}
        try:
            self._between_steps(partial(self._add, packed))
            for (stage, adapter), logits in zip(adapters.items(), expected[1:], strict=True):
                self._between_steps(partial(self._try, stage, adapter, logits))
        except Exception:
            self.unload(list(packed))
            raise
        return {sha256: _size(each) for sha256, each in by_hash.items()}

    def unload(self, hashes: list[str]) -> None:
        self._between_steps(partial(self._remove, hashes))

    def _add(self, packed: dict[str, object]) -> bool:
        self._runner.add_adapters(packed)
        return True

    def _remove(self, hashes: list[str]) -> bool:
        self._runner.remove_adapters(hashes)
        return True

    def _try(self, stage: str, adapter: Source, expected: torch.Tensor) -> bool:
        """Compares its logits with PEFT's, as a start does. False while the jobs hold all of the cache."""
        runner, tokens, what = self._runner, self._tokens, f"The {stage} adapter {adapter.name}"
        if not expected.isfinite().all():
            raise SetupError(f"{what} gives logits that are not numbers. Its training may have diverged.")
        # With a prompt of one token, no prefix is found and every row has logits.
        if runner.open(_PROBE, adapter.sha256, tokens[:1]) is None:
            return False
        try:
            if not runner.grow(_PROBE, 0, len(tokens)):
                return False
            found = runner.forward([Chunk(_PROBE, 0, tokens, COMPARED)])
        finally:
            runner.close(_PROBE)
        if fault := SelfCheck(logit_error(found, expected), invariant=True).fault:
            raise SetupError(f"{what} failed the self-check, as {fault}.")
        return True


def _size(adapter: Adapter) -> int:
    return sum(lora.down.nbytes + lora.up.nbytes for lora in adapter.values())
