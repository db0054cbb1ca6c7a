"""Loads adapters into the plain runner. PEFT changes the model in place, so each is loaded between two jobs.

At startup, a bad adapter simply stops the worker. Here the worker must keep running, so only the kinds of adapter that
cannot change the base are accepted.
"""

from functools import partial
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer

from workup.errors import SetupError
from workup_worker.engine.failures import first_line, is_fatal_device_error
from workup_worker.engine.loading.adapters import load_adapter, peft_name
from workup_worker.engine.loading.checkpoint import tensor_names
from workup_worker.engine.loading.peft_methods import check_methods, extensions, may_read_base, read_adapter_config
from workup_worker.engine.releases.adapter_cache import BetweenSteps
from workup_worker.engine.runners.plain import PlainRunner
from workup_worker.engine.types import Chunk, ModelSource

_LORA_WEIGHT_NAMES = (".lora_A.", ".lora_B.", ".lora_magnitude_vector")
_RELEASE_ADAPTER_RULE = "A release takes LoRA on linear layers, with or without DoRA."
_PROBE_SEQUENCE = -1


class PlainAdapterLoader:
    def __init__(self, own: dict[str, ModelSource], runner: PlainRunner, between_steps: BetweenSteps) -> None:
        self._own, self._runner, self._between_steps = own, runner, between_steps

    def check(self, adapters: dict[str, ModelSource]) -> None:
        check_methods({f"worker's own {stage}": adapter for stage, adapter in self._own.items()} | adapters)
        for stage, adapter in adapters.items():
            what, config = f"The {stage} adapter {adapter.name}", read_adapter_config(adapter)
            if used := extensions(config | {"use_dora": False}):
                raise SetupError(
                    f"{what} uses {' and '.join(used)}, which loads only when a worker starts. {_RELEASE_ADAPTER_RULE}"
                )
            for key in tensor_names(adapter.folder, ("adapter_model.safetensors", "adapter_model.bin")):
                if not any(mark in key for mark in _LORA_WEIGHT_NAMES):
                    raise SetupError(
                        f"{what} has the weight {key}, which loads only when a worker starts. {_RELEASE_ADAPTER_RULE}"
                    )
            if may_read_base(config) and self._base_is_repacked():
                raise SetupError(
                    f"{what} uses DoRA, which cannot read the base as it is packed for this CPU. "
                    "Start the worker with a DoRA adapter in its own stage file."
                )

    def load(self, adapters: dict[str, ModelSource]) -> dict[str, int]:
        hashes = [adapter.sha256 for adapter in adapters.values()]
        try:
            for stage, adapter in adapters.items():
                self._change(partial(_attach, stage, adapter))
                self._between_steps(partial(self._smoke_test, stage, adapter))
        except Exception:
            self.unload(hashes)
            raise
        weights = dict(self._runner.model.named_parameters())
        return {each: sum(weights[name].nbytes for name in weights if peft_name(each) in name) for each in hashes}

    def unload(self, hashes: list[str]) -> None:
        self._change(partial(_delete, hashes))

    def _change(self, change: Any) -> None:
        self._between_steps(partial(self._runner.change_model, change))

    def _smoke_test(self, stage: str, adapter: ModelSource) -> bool:
        """Runs a prompt and then one token. Returns False while a job is running."""
        if self._runner.open(_PROBE_SEQUENCE, adapter.sha256, [0, 0]) is None:
            return False
        try:
            logits = [
                self._runner.forward([Chunk(_PROBE_SEQUENCE, at, tokens, 1)]) for at, tokens in ((0, [0, 0]), (2, [0]))
            ]
            fault = None if torch.cat(logits).isfinite().all() else "its logits are not numbers"
        except Exception as error:
            if is_fatal_device_error(error):
                raise
            fault = f"{type(error).__name__}: {first_line(error)}"
        finally:
            self._runner.close(_PROBE_SEQUENCE)
        if fault:
            raise SetupError(f"The {stage} adapter {adapter.name} loaded, but cannot write a token ({fault}).")
        return True

    def _base_is_repacked(self) -> bool:
        states = (getattr(weight, "quant_state", None) for weight in self._runner.model.parameters())
        return any(getattr(state, "packing_format_for_cpu", False) for state in states)


def _attach(stage: str, adapter: ModelSource, model: Any) -> Any:
    try:
        return load_adapter(model, stage, adapter, adapter.sha256)
    except SetupError:
        if not isinstance(model, PeftModel):
            _unwrap(model)
        raise


def _unwrap(model: Any) -> None:
    """Removes PEFT's layers from a model that has no adapter. A first adapter that fails to load leaves them active."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLayer):
            model.set_submodule(name, layer.get_base_layer())
    vars(model).pop("peft_config", None)


def _delete(hashes: list[str], model: Any) -> Any:
    for name in map(peft_name, hashes):
        if isinstance(model, PeftModel) and name in model.peft_config:
            model.delete_adapter(name)
    if isinstance(model, PeftModel) and not model.peft_config:
        _unwrap(model := model.base_model.model)
    return model
