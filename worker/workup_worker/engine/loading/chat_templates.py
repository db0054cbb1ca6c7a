"""Which chat template the model gets, which stages have their own, and which token ends their turns."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workup.errors import SetupError
from workup.stages import StageConfig
from workup.stages.stage_file import ADAPTER_TEMPLATE
from workup.system import Settings, read_text
from workup.types import BASE
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.loading.files import fetch, pinned_name, read_json
from workup_worker.engine.prompt.templates import FALLBACK, MISTRAL, TemplateTexts
from workup_worker.engine.types import ModelSource

_CONFIG, _JINJA, _PROCESSOR = "tokenizer_config.json", "chat_template.jinja", "chat_template.json"
_FOR_TOOLS = "additional_chat_templates/tool_use.jinja"


def choose_templates(
    settings: Settings, base_name: str, model_type: str, folder: Path, tokenizer: Any, multimodal: bool = False
) -> TemplateTexts:
    """Returns the templates of the base, and of every stage that chooses none. `folder` has the tokenizer's files."""
    if settings.chat_template:
        return _from_file(settings.chat_template.expanduser())
    own = _as_template_texts(_processor_template(folder) or tokenizer.chat_template)
    # The fixed Mistral template has no place for an image.
    if not multimodal and _uses_fixed_mistral_template(settings, base_name, model_type, own):
        return TemplateTexts(MISTRAL, own.tools if "tools" in own.tools else MISTRAL)
    return own


def _uses_fixed_mistral_template(settings: Settings, base_name: str, model_type: str, own: TemplateTexts) -> bool:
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


def stage_templates(
    settings: Settings, stage_config: StageConfig, adapters: dict[str, ModelSource], shared: TemplateTexts
) -> dict[str, TemplateTexts]:
    """Returns the templates of the stages that choose their own, or whose adapter was saved with different ones."""
    found = {}
    for name, stage in stage_config.stages.items():
        if stage.chat_template == BASE or not stage_config.serves(name):
            continue
        if stage.chat_template:
            found[name] = _configured_templates(settings, name, stage.chat_template, adapters.get(name))
        elif name in adapters and not (settings.compat or settings.chat_template):
            with _suggest_base_template(name):
                saved = _saved_templates(_tokenizer_folder(settings, name, adapters[name]))
            if saved and _lines(saved) != _lines(shared):
                found[name] = saved
    return found


def stage_end_tokens(
    settings: Settings,
    stage_config: StageConfig,
    adapters: dict[str, ModelSource],
    tokenizer: Any,
    vocabulary: Vocabulary,
) -> dict[str, int]:
    """Returns, by stage, each end-of-text token that an adapter was saved with and that the base does not stop at."""
    found = {}
    for stage, adapter in adapters.items():
        if settings.compat or stage_config.stages[stage].chat_template == BASE:
            continue
        with _suggest_base_template(stage):
            saved = _saved_eos(_tokenizer_folder(settings, stage, adapter))
            if saved is None or (token := tokenizer.convert_tokens_to_ids(saved)) in vocabulary.eos:
                continue
            if token is None or token >= vocabulary.size or tokenizer.convert_ids_to_tokens(token) != saved:
                raise SetupError(
                    f"The {stage} adapter was saved with the end-of-text token {saved}, which the tokenizer in use "
                    f"lacks. To use the adapter's tokenizer for all stages, set TOKENIZER_MODEL_ID={adapter.name}."
                )
        found[stage] = token
    return found


@contextmanager
def _suggest_base_template(stage: str) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        other = f'To ignore the adapter\'s tokenizer files, set chat_template = "{BASE}" under [stages.{stage}].'
        raise SetupError(f"{error.message} {other}") from None


def _configured_templates(settings: Settings, stage: str, choice: str, adapter: ModelSource | None) -> TemplateTexts:
    if choice != ADAPTER_TEMPLATE:
        return _from_file(Path(choice))
    if adapter and (saved := _saved_templates(_tokenizer_folder(settings, stage, adapter))):
        return saved
    lack = f"{adapter.name} has none in {_JINJA} or {_CONFIG}" if adapter else "the stage has no adapter"
    raise SetupError(
        f'stages.{stage}.chat_template is "{ADAPTER_TEMPLATE}", but {lack}. Name a Jinja file there, or remove the key.'
    )


def _tokenizer_folder(settings: Settings, stage: str, adapter: ModelSource) -> Path:
    return fetch(pinned_name(adapter), [_CONFIG, _JINJA, _PROCESSOR, _FOR_TOOLS], f"The {stage} adapter", settings)[0]


def _saved_templates(folder: Path) -> TemplateTexts | None:
    """Reads the templates as transformers would, because an adapter's folder often lacks the rest of the tokenizer."""
    files = {"default": folder / _JINJA, "tool_use": folder / _FOR_TOOLS}
    in_files = {name: read_text(file) for name, file in files.items() if file.is_file()}
    saved = _processor_template(folder) or in_files or _read_config(folder).get("chat_template")
    try:
        if isinstance(saved, list):
            saved = {entry["name"]: entry["template"] for entry in saved}
        templates = _as_template_texts(saved)
    except (KeyError, TypeError):
        templates = None
    if templates is None or not all(isinstance(text, str) for text in templates):
        raise SetupError(
            f"The chat_template in {folder} is not a string or a list of named templates. Save the tokenizer again."
        )
    return templates if saved else None


def _saved_eos(folder: Path) -> str | None:
    token = _read_config(folder).get("eos_token")
    return token.get("content") if isinstance(token, dict) else token


def _read_config(folder: Path) -> dict[str, Any]:
    return read_json(folder / _CONFIG) if (folder / _CONFIG).is_file() else {}


def _processor_template(folder: Path) -> Any:
    """A processor keeps its template in this file, or in chat_template.jinja, which the tokenizer reads too."""
    return read_json(folder / _PROCESSOR).get("chat_template") if (folder / _PROCESSOR).is_file() else None


def _as_template_texts(saved: str | dict[str, str] | None) -> TemplateTexts:
    named = saved if isinstance(saved, dict) else {"default": saved or ""}
    chat = named.get("default") or FALLBACK
    return TemplateTexts(chat, named.get("tool_use") or chat)


def _from_file(file: Path) -> TemplateTexts:
    text = read_text(file)
    return TemplateTexts(text, text)


def _lines(templates: TemplateTexts) -> list[list[str]]:
    """Templates are compared by lines, because Jinja ignores the kind of line ending and a final line break."""
    return [text.splitlines() for text in templates]
