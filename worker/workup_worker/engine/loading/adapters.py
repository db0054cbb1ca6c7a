"""Loads adapters through PEFT. An error names the stage and the cause."""

import re
from typing import Any

from peft import PeftConfig, PeftModel

from workup.errors import SetupError
from workup_worker.engine.failures import first_line, is_out_of_memory
from workup_worker.engine.loading.base_guard import ModelChanged, forbid_base_changes
from workup_worker.engine.loading.peft_methods import (
    MERGE,
    UNQUANTISED_METHODS,
    load_failure_advice,
    read_adapter_config,
)
from workup_worker.engine.types import ModelSource


def peft_name(stage: str) -> str:
    # PEFT looks for the name anywhere in a weight's key, so it must not be part of another name.
    return f"stage-{stage}-adapter"


def load_adapter(model: Any, stage: str, adapter: ModelSource, key: str | None = None) -> Any:
    """Loads an adapter that has passed `check_methods`. The base and the earlier adapters do not change.

    `select_adapter` then knows it by `key`, or else by its stage.
    """
    what = f"The {stage} adapter {adapter.name}"
    quantised = getattr(model, "is_quantized", False)
    if quantised and (method := read_adapter_config(adapter)["peft_type"]) in UNQUANTISED_METHODS:
        raise SetupError(
            f"{what} cannot be loaded: {method} has no effect on a quantised base. {load_failure_advice(adapter, True)}"
        )
    try:
        with forbid_base_changes(model):
            return _attach(model, peft_name(key or stage), str(adapter.folder))
    except ModelChanged as change:
        raise SetupError(
            f'{what} changes {change}, which other stages share. Train it with bias="none", with whole layers in '
            f"modules_to_save and new tokens in trainable_token_indices, or {MERGE}."
        ) from None
    except Exception as error:
        if is_out_of_memory(error):
            raise SetupError(f"{what} cannot be loaded: the device ran out of memory. Free some.") from None
        advice = load_failure_advice(adapter, quantised, beside_others=isinstance(model, PeftModel))
        raise SetupError(f"{what} cannot be loaded: {_cause(error)}. {advice}") from None


def _attach(model: Any, name: str, folder: str) -> Any:
    config = PeftConfig.from_pretrained(folder)
    config.inference_mode = True
    if config.peft_type == "LORA" and isinstance(config.init_lora_weights, str):
        # The saved weights replace the initial ones anyway, and some initialisation methods fail on a quantised base.
        config.init_lora_weights = True
    if not isinstance(model, PeftModel):
        return PeftModel.from_pretrained(model, folder, name, config=config, strict_adapter_check="error")
    model.add_adapter(name, config)
    model.load_adapter(folder, name, strict_adapter_check="error")
    return model


def _cause(error: Exception) -> str:
    if found := re.search(r"(?s).*(unexpected|missing) adapter keys: \['([^']+)'", str(error)):
        return f"its keys do not match the base's layers ({found[1]}: {found[2]})"
    if found := re.search(r"size mismatch for (\S+):", str(error)):
        return f"the shape of {found[1]} differs from the base's, as after a change of vocabulary"
    if isinstance(error, KeyError):
        return f"it lacks the weight {error}"
    return first_line(error)


def select_adapter(model: Any, stage: str | None) -> None:
    """The stage None selects the bare base."""
    if not isinstance(model, PeftModel):
        return
    if stage is None:
        model.base_model.disable_adapter_layers()
    else:
        model.base_model.enable_adapter_layers()
        model.set_adapter(peft_name(stage), inference_mode=True)
