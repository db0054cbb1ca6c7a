"""Classifies every method and LoRA setting of PEFT by how Workup runs it. Anything not listed here is refused."""

import dataclasses
import re
from importlib.metadata import version
from typing import Any

from workup.errors import SetupError
from workup_worker.engine.loading.files import read_json
from workup_worker.engine.types import ModelSource

CONFIG = "adapter_config.json"
INVOCATION_KEY = "alora_invocation_tokens"

MERGE = "merge it into a base of its own with PEFT's merge_and_unload()"
_RETRAIN = "PEFT cannot convert it, so train it again as plain LoRA"
_RESET_INITIALISATION = f"If the base already is the rewritten one, set init_lora_weights to true in {CONFIG}"
_REWRITES = "rewrites the base's weights, which all stages share"
_CONVERTIBLE = (
    f"{_REWRITES}. Convert it to plain LoRA with PEFT's save_pretrained(folder, "
    "path_initial_model_for_weight_conversion=START), where START is the adapter as saved before training, with "
    f"init_lora_weights=True. {_RESET_INITIALISATION}"
)

# The methods other than LoRA run on the plain runner.
METHODS = {
    *("LORA", "ADALORA", "ADAMSS", "BEFT", "BOFT", "C3A", "DEFT", "DELORA", "FOURIERFT", "FROD", "GLORA", "GRALORA"),
    *("HIRA", "HRA", "IA3", "LILY", "LN_TUNING", "LOHA", "LOKR", "MISS", "OFT", "OSF", "PACA", "PEANUT", "PSOFT"),
    *("PVERA", "RANDLORA", "ROAD", "SHADOW", "SHIRA", "SUPERTUNING", "TINYLORA", "TRAINABLE_TOKENS", "UNILORA"),
    *("VBLORA", "VERA", "WAVEFT"),
}
REFUSED_METHODS = {
    **dict.fromkeys(
        ("PROMPT_TUNING", "MULTITASK_PROMPT_TUNING", "P_TUNING", "PREFIX_TUNING", "CPT", "CARTRIDGE"),
        f"adds learnt tokens to the prompt. {_RETRAIN}",
    ),
    "ADAPTION_PROMPT": f"adds learnt tokens to the attention layers. {_RETRAIN}",
    "POLY": f"needs a task's number with each prompt. {_RETRAIN}",
    "XLORA": "mixes several adapters. Give each of them a stage, or join them with PEFT's add_weighted_adapter()",
}
# On a 4-bit base, PEFT rounds this method's scales to zero and raises nothing.
UNQUANTISED_METHODS = {"UNILORA"}

# These say where plain LoRA sits and how it is scaled, or matter only in training. Both runners take any value.
PLAIN_SETTINGS = {
    *("task_type", "peft_type", "auto_mapping", "peft_version", "base_model_name_or_path", "revision"),
    *("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", INVOCATION_KEY),
    *("inference_mode", "lora_dropout", "megatron_core", "qalora_group_size", "eva_config", "runtime_config"),
}
# An adapter that sets one of these runs on the plain runner.
EXTENSIONS = {
    *("use_dora", "lora_bias", "bias", "fan_in_fan_out", "use_qalora", "use_bdlora", "velora_config"),
    *("monteclora_config", "modules_to_save", "trainable_token_indices", "target_parameters", "ensure_weight_tying"),
    *("loftq_config", "corda_config", "astra_config", "lora_ga_config"),
}
_NOT_READING_BASE = {"lora_bias", "bias", "modules_to_save", "trainable_token_indices", "ensure_weight_tying"}
REFUSED_SETTINGS = {
    "layer_replication": (
        "repeats the base's layers, which all stages share. PEFT cannot merge it: save the model with its repeated "
        f"layers as a base of its own, and remove the setting from {CONFIG}"
    ),
    "kasa_config": f"{_REWRITES}. To use it, {MERGE}",
    "arrow_config": "routes among several adapters. Give each of them a stage",
    "megatron_config": f"needs Megatron's layers. Export it for the transformers model, without that key in {CONFIG}",
    # This setting belongs to PVeRA.
    "sample_at_inference": f"makes its output random, whatever the seed. Set it to false in {CONFIG}",
}

# The values of init_lora_weights that leave the base as it is. The fast runner takes the first set.
PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
OTHER_INITIALISATIONS = ("mica", "nora")
REFUSED_INITIALISATIONS = {
    **dict.fromkeys(("olora", "pissa", "corda", "astra", "lora_ga"), _CONVERTIBLE),
    "loftq": f"{_REWRITES}. To use it, {MERGE}. {_RESET_INITIALISATION}",
}

# PEFT's first versions saved this key. It only said when to merge.
_RETIRED_KEYS = {"merge_weights"}
_DISPLAY_NAMES = {"use_dora": "DoRA", "modules_to_save": "saved modules (modules_to_save)"}


def read_adapter_config(adapter: ModelSource) -> dict[str, Any]:
    return read_json(adapter.folder / CONFIG)


def check_methods(adapters: dict[str, ModelSource]) -> None:
    """Raises SetupError for an adapter that cannot run as it was trained, or not beside the others."""
    first_of: dict[str, str] = {}
    for stage, adapter in adapters.items():
        config = read_adapter_config(adapter)
        if reason := _refusal_reason(config):
            raise SetupError(f"The {stage} adapter {adapter.name} {reason}.")
        first_of.setdefault(config["peft_type"], stage)
    if len(first_of) > 1:
        listing = " and ".join(f"the {stage} adapter uses {method}" for method, stage in first_of.items())
        raise SetupError(
            f"PEFT runs one method on a base, but {listing}. Convert to LoRA with PEFT's save_as_lora() where the "
            "method allows it, or train them all with one method."
        )


def extensions(config: dict[str, Any]) -> list[str]:
    """Names the features of a checked adapter that go beyond plain LoRA, which is all that the fast runner supports."""
    if config["peft_type"] != "LORA":
        return [config["peft_type"]]
    names = [name for name in sorted(EXTENSIONS) if config.get(name) not in (None, False, "none", [], {})]
    if (start := config.get("init_lora_weights")) and start not in PLAIN_INITIALISATIONS:
        names.append(f"init_lora_weights={start}")
    return [_DISPLAY_NAMES.get(name, name) for name in names]


def may_read_base(config: dict[str, Any]) -> bool:
    """Whether a checked adapter may read the base's weights as it runs, as DoRA does."""
    return bool(extensions({name: value for name, value in config.items() if name not in _NOT_READING_BASE}))


def invocations(adapters: dict[str, ModelSource], vocabulary_size: int) -> dict[str, list[int]]:
    """The tokens that activate each activated LoRA adapter, by stage. Raises SetupError."""
    found = {
        stage: tokens
        for stage, adapter in adapters.items()
        if (tokens := read_adapter_config(adapter).get(INVOCATION_KEY))
    }
    for stage, tokens in found.items():
        if max(tokens) >= vocabulary_size:
            raise SetupError(
                f"The {stage} adapter {adapters[stage].name} has the token {max(tokens)} in its {INVOCATION_KEY}, "
                f"but the base has only {vocabulary_size} tokens. Check that it was trained on this base."
            )
    return found


def ignored_settings(adapters: dict[str, ModelSource]) -> list[str]:
    """A warning for each checked adapter whose config holds a trainer's own notes."""
    return [
        f"The {stage} adapter's {CONFIG} has keys that PEFT does not know, which are ignored: {', '.join(keys)}."
        for stage, adapter in adapters.items()
        if (keys := _unknown_keys(read_adapter_config(adapter)))
    ]


def load_failure_advice(adapter: ModelSource, quantised: bool, beside_others: bool = False) -> str:
    """Returns advice for an adapter that PEFT fails to load or to run."""
    advice = []
    if used := " and ".join(extensions(read_adapter_config(adapter))):
        advice.append(f"It uses {used}.")
    if used and quantised:
        advice.append("PEFT may need an unquantised base for that: try WORKUP_QUANTIZATION=none.")
    if beside_others:
        advice.append("If it loads alone, PEFT cannot combine it with another stage's adapter.")
    return " ".join([*advice, f"Save it again with PEFT, on this base, or {MERGE}."])


def _refusal_reason(config: dict[str, Any]) -> str | None:
    """Returns what is wrong and what to do about it, as words that follow the adapter's name in a sentence."""
    method = str(config.get("peft_type"))
    if config.get("peft_type") is None:
        return f"has no peft_type in its {CONFIG}. Save it with PEFT's save_pretrained()"
    if method in REFUSED_METHODS:
        return f"uses {method}, which {REFUSED_METHODS[method]}"
    if method not in METHODS:
        return _unknown_message(f"the method {method}")
    for name, reason in REFUSED_SETTINGS.items():
        if config.get(name):
            return f"uses {name}, which {reason}"
    for name in _unknown_keys(config):
        if _may_change_output(config, name):
            return f"{_unknown_message(name)}. If the key has no effect on the output, remove it from {CONFIG}"
    return (_invocation_problem(config) or _initialisation_problem(config)) if method == "LORA" else None


def _invocation_problem(config: dict[str, Any]) -> str | None:
    if (tokens := config.get(INVOCATION_KEY)) is None:
        return None
    if not (tokens and isinstance(tokens, list) and all(type(token) is int and token >= 0 for token in tokens)):
        return f"has {INVOCATION_KEY} that are not a list of token ids. Use null for an adapter that is not activated"
    if config.get("task_type") != "CAUSAL_LM":
        return f"has {INVOCATION_KEY}, which PEFT applies only with task_type CAUSAL_LM. Train it again with that"
    return None


def _initialisation_problem(config: dict[str, Any]) -> str | None:
    given = config.get("init_lora_weights") or False
    way = re.sub(r"_niter_.*", "", given.lower()) if isinstance(given, str) else given
    if way in (*PLAIN_INITIALISATIONS, *OTHER_INITIALISATIONS):
        return None
    # Without a config of its own, LoRA-GA can only have started as plain LoRA.
    if way == "lora_ga" and not config.get("lora_ga_config"):
        return None
    if reason := REFUSED_INITIALISATIONS.get(str(way)):
        return f"uses init_lora_weights={given}, which {reason}"
    return _unknown_message(f"init_lora_weights={given}")


def _unknown_message(what: str) -> str:
    return f"uses {what}, which this version of Workup does not know. Upgrade Workup, or {MERGE}"


def _peft_fields(config: dict[str, Any]) -> set[str]:
    import peft  # Importing PEFT takes seconds, and plain LoRA does not need it.

    return {field.name for field in dataclasses.fields(peft.PEFT_TYPE_TO_CONFIG_MAPPING[config["peft_type"]])}


def _unknown_keys(config: dict[str, Any]) -> list[str]:
    """Returns only the unknown keys that are set, because a newer PEFT also saves the switches that are off."""
    is_lora = config["peft_type"] == "LORA"
    known = {"init_lora_weights", *PLAIN_SETTINGS, *EXTENSIONS} if is_lora else _peft_fields(config)
    return sorted(name for name, value in config.items() if value and name not in known | _RETIRED_KEYS)


def _may_change_output(config: dict[str, Any], name: str) -> bool:
    """A key that is true may change the output, and so may any setting of this PEFT or a newer one.

    Any other key is taken to be a trainer's note.
    """
    is_newer = _version_numbers(config.get("peft_version")) > _version_numbers(version("peft"))
    return config[name] is True or name in _peft_fields(config) or is_newer


def _version_numbers(named: object) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(named))[:3]]
