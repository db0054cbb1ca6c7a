"""Which chat template the model gets, which stages have their own, and what an adapter saved that is not used."""

from pathlib import Path
from typing import Any

from workup.errors import SetupError
from workup.stages import Lineup
from workup.stages.file import ADAPTER
from workup.system import Settings, read_text
from workup.types import BASE
from workup_worker.engine.loading.files import fetch, pinned_name, read_json
from workup_worker.engine.prompt.templates import FALLBACK, MISTRAL, Templates
from workup_worker.engine.types import Source

_CONFIG, _JINJA, _PROCESSOR = "tokenizer_config.json", "chat_template.jinja", "chat_template.json"
_FOR_TOOLS = "additional_chat_templates/tool_use.jinja"


def choose_templates(
    settings: Settings, base_name: str, model_type: str, folder: Path, tokenizer: Any, multimodal: bool = False
) -> Templates:
    """Those of the base, and of every stage that chooses none. `folder` holds the tokenizer's files."""
    if settings.chat_template:
        return _from_file(settings.chat_template.expanduser())
    own = _pair(_processors(folder) or tokenizer.chat_template)
    # That form has no place for a picture.
    if not multimodal and _gets_mistral_form(settings, base_name, model_type, own):
        return Templates(MISTRAL, own.tools if "tools" in own.tools else MISTRAL)
    return own


def _gets_mistral_form(settings: Settings, base_name: str, model_type: str, own: Templates) -> bool:
    names = [name.lower().rstrip("/") for name in (base_name, *settings.base_model_aliases)]
    if not any("mistral" in name for name in names):
        return False
    if settings.compat:
        return True
    # The word in a parent folder's name says nothing of the model.
    is_mistral = model_type.startswith(("mistral", "mixtral", "ministral")) or any(
        "mistral" in Path(name).name for name in names
    )
    return is_mistral and (own.chat == FALLBACK or "[INST]" in own.chat)


def stage_templates(settings: Settings, lineup: Lineup, adapters: dict[str, Source]) -> dict[str, Templates]:
    """Those of the stages that choose their own."""
    return {
        name: _chosen(settings, name, stage.chat_template, adapters.get(name))
        for name, stage in lineup.stages.items()
        if stage.chat_template and stage.chat_template != BASE and lineup.serves(name)
    }


def _chosen(settings: Settings, stage: str, choice: str, adapter: Source | None) -> Templates:
    if choice != ADAPTER:
        return _from_file(Path(choice))
    if adapter and (saved := _saved_templates(_tokenizer_folder(settings, stage, adapter))):
        return saved
    lack = f"{adapter.name} has none in {_JINJA} or {_CONFIG}" if adapter else "the stage has no adapter"
    raise SetupError(
        f'stages.{stage}.chat_template is "{ADAPTER}", but {lack}. Name a Jinja file there, or remove the key.'
    )


def unused_by_adapters(
    settings: Settings, lineup: Lineup, adapters: dict[str, Source], shared: Templates, eos_token: str | None
) -> list[str]:
    """A warning for each chat template and end-of-text token that an adapter saved, and does not get."""
    warnings = []
    for stage, adapter in adapters.items():
        if lineup.stages[stage].chat_template == BASE:
            continue
        try:
            folder = _tokenizer_folder(settings, stage, adapter)
            saved, saved_eos = _saved_templates(folder), _saved_eos(folder)
        except SetupError as error:
            warnings.append(f"The {stage} adapter's chat template was not compared with the base's. {error.message}")
            continue
        if saved and not lineup.stages[stage].chat_template and _lines(saved) != _lines(shared):
            warnings.append(
                f"The {stage} adapter was saved with another chat template than the one in use. Under [stages.{stage}] "
                f'in the stage file, set chat_template = "{ADAPTER}" to use it, or "{BASE}" to keep the present one.'
            )
        if saved_eos and saved_eos != eos_token:
            warnings.append(
                f"The {stage} adapter was saved with the end-of-text token {saved_eos}, but the tokenizer in use has "
                f"{eos_token}. To use the adapter's tokenizer for all stages, set TOKENIZER_MODEL_ID={adapter.name}."
            )
    return warnings


def _tokenizer_folder(settings: Settings, stage: str, adapter: Source) -> Path:
    return fetch(pinned_name(adapter), [_CONFIG, _JINJA, _PROCESSOR, _FOR_TOOLS], f"The {stage} adapter", settings)[0]


def _saved_templates(folder: Path) -> Templates | None:
    """As transformers would read them. An adapter's folder often lacks the rest of the tokenizer."""
    files = {"default": folder / _JINJA, "tool_use": folder / _FOR_TOOLS}
    in_files = {name: read_text(file) for name, file in files.items() if file.is_file()}
    saved = _processors(folder) or in_files or _read_config(folder).get("chat_template")
    try:
        if isinstance(saved, list):
            saved = {entry["name"]: entry["template"] for entry in saved}
        templates = _pair(saved)
    except (KeyError, TypeError):
        templates = None
    if templates is None or not all(isinstance(text, str) for text in templates):
        raise SetupError(f"The chat_template in {folder} is no text or list of named texts. Save the tokenizer again.")
    return templates if saved else None


def _saved_eos(folder: Path) -> str | None:
    token = _read_config(folder).get("eos_token")
    return token.get("content") if isinstance(token, dict) else token


def _read_config(folder: Path) -> dict[str, Any]:
    return read_json(folder / _CONFIG) if (folder / _CONFIG).is_file() else {}


def _processors(folder: Path) -> Any:
    """A processor keeps its template in this file, or in chat_template.jinja, which the tokenizer reads too."""
    return read_json(folder / _PROCESSOR).get("chat_template") if (folder / _PROCESSOR).is_file() else None


def _pair(saved: str | dict[str, str] | None) -> Templates:
    named = saved if isinstance(saved, dict) else {"default": saved or ""}
    chat = named.get("default") or FALLBACK
    return Templates(chat, named.get("tool_use") or chat)


def _from_file(file: Path) -> Templates:
    text = read_text(file)
    return Templates(text, text)


def _lines(templates: Templates) -> list[list[str]]:
    """Jinja ignores the kind of line ending, and the last one."""
    return [text.splitlines() for text in templates]
