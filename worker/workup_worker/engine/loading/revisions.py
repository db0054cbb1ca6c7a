"""The revision of the base that adapters were trained on, where their configs pin one."""

from pathlib import Path

from workup.errors import SetupError
from workup.system import Settings
from workup_worker.engine.loading.files import fetch
from workup_worker.engine.loading.peft_methods import CONFIG, read_adapter_config
from workup_worker.engine.types import ModelSource

_UNPIN_ADVICE = f"If it also fits another revision, set `revision` to null in its {CONFIG}."


def with_revision(base: str, adapters: dict[str, ModelSource], settings: Settings) -> str:
    """Returns the base's name, with the adapters' revision if it has none of its own. Raises SetupError."""
    if "@" in base or not (pinned := _pinned_revisions(base, adapters, settings)):
        return base
    stage, revision = next(iter(pinned.items()))
    name = f"{base.rstrip('/')}@{revision}"
    if settings.vllm_url:
        raise SetupError(
            f"The {stage} adapter was trained on {name}, and a vLLM server does not say which revision it has. "
            f"Start it with --revision {revision}, and set BASE_MODEL_ID={name}."
        )
    _resolve_commit(base, stage, revision, settings)
    return name


def check_revisions(base: ModelSource, adapters: dict[str, ModelSource], settings: Settings) -> None:
    """Raises SetupError for an adapter that pins another commit than the base's."""
    for stage, revision in _pinned_revisions(base.name, adapters, settings).items():
        is_named = revision == base.name.partition("@")[2] or (base.commit or "").startswith(revision)
        if not is_named and _resolve_commit(base.name, stage, revision, settings) != base.commit:
            raise SetupError(
                f"The {stage} adapter {adapters[stage].name} was trained on the revision {revision} of its base, but "
                f"the base is {base.name}, at commit {base.commit}. All stages share one base. {_UNPIN_ADVICE}"
            )


def _pinned_revisions(base: str, adapters: dict[str, ModelSource], settings: Settings) -> dict[str, str]:
    """Returns the pinned revisions by stage.

    A revision does not apply to a folder, or to a copy in another repository.
    """
    if settings.compat or Path(base).expanduser().is_dir():
        return {}
    configs = {stage: read_adapter_config(adapter) for stage, adapter in adapters.items()}
    return {
        stage: str(config["revision"])
        for stage, config in configs.items()
        if config.get("revision") not in (None, "", "main")
        and _repository(str(config.get("base_model_name_or_path") or base)).lower() == _repository(base).lower()
    }


def _resolve_commit(base: str, stage: str, revision: str, settings: Settings) -> str | None:
    try:
        return fetch(f"{_repository(base)}@{revision}", ["config.json"], f"The {stage} adapter's base", settings)[1]
    except SetupError as error:
        raise SetupError(f"{error.message} {_UNPIN_ADVICE}") from None


def _repository(name: str) -> str:
    return name.strip().partition("@")[0].rstrip("/")
