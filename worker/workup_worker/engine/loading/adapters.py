"""Adapters as PEFT loads them. A refusal names the stage and the cause."""

import re
from typing import Any

from peft import PeftConfig, PeftModel

from workup.errors import SetupError
from workup_worker.engine.failures import first_line, is_out_of_memory
from workup_worker.engine.types import Source


def peft_name(stage: str) -> str:
    # PEFT looks for the name anywhere in a weight's key, so it must not be part of another name.
    return f"stage-{stage}-adapter"


def load_adapter(model: Any, stage: str, adapter: Source) -> Any:
    what, folder, name = f"The {stage} adapter {adapter.name}", str(adapter.folder), peft_name(stage)
    try:
        config = PeftConfig.from_pretrained(folder)
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise SetupError(f"{what} uses prompt tuning or activated LoRA, which Workup does not run. Use LoRA.")
        if not isinstance(model, PeftModel):
            return PeftModel.from_pretrained(model, folder, name, strict_adapter_check="error")
        model.load_adapter(folder, name, strict_adapter_check="error")
    except SetupError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise SetupError(f"{what} cannot be loaded: the device ran out of memory. Free some.") from None
        if found := re.search(r"(?s).*(unexpected|missing) adapter keys: \['([^']+)'", str(error)):
            cause = f"its keys do not match the base's layers ({found[1]}: {found[2]})"
        elif found := re.search(r"size mismatch for (\S+):", str(error)):
            cause = f"the shape of {found[1]} differs from the base's, as after a change of vocabulary"
        else:
            cause = first_line(error)
        raise SetupError(f"{what} cannot be loaded: {cause}. Save it again with PEFT, on this base.") from None
    return model


def select_adapter(model: Any, stage: str | None) -> None:
    """None is the bare base."""
    if not isinstance(model, PeftModel):
        return
    if stage is None:
        model.base_model.disable_adapter_layers()
    else:
        model.base_model.enable_adapter_layers()
        model.set_adapter(peft_name(stage), inference_mode=True)
