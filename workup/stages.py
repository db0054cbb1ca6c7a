"""The stage file: each stage's adapter, prompts, schema and limits, and the chain. docs/stages.md has its format."""

import difflib
import json
import os
import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from workup import grammar, limits
from workup.errors import JobError, SetupError
from workup.generation import BASE, Generation
from workup.settings import Settings
from workup.textfile import read_text, unfenced

EXAMPLE_FOLDER = Path(__file__).parent / "example"
EXAMPLE_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
EXAMPLE_NOTICE = "The example adapters are a demonstration that has learnt the format. This is not medical advice."
STAGE_NAME = r"[a-z][a-z0-9_]{0,39}"

_VARIABLES = {"case", "input", "inputs"}
_JINJA = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)


class Stage(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_by_name=True)

    title: str | None = None
    adapter: str | None = None
    system: str | None = None
    # With no template the case goes in as it is: one user turn, or the turns of an interview.
    template: str | None = None
    format: Literal["json", "text"] = "json"
    json_schema: dict[str, JsonValue] | None = Field(None, alias="schema")
    choices: list[str] | None = Field(None, min_length=1)
    max_new_tokens: int = Field(300, ge=1, le=limits.NEW_TOKENS)
    min_new_tokens: int | None = Field(None, ge=0)
    on_limit: Literal["fail", "close"] = "fail"

    @cached_property
    def compiled(self) -> jinja2.Template:
        return _JINJA.from_string(self.template or "")


class StageFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    chain: list[str] = Field(min_length=1)
    stages: dict[str, Stage] = Field(min_length=1)


class Lineup(BaseModel):
    """The stages that one installation serves: the stage file, with the settings' adapters laid over it."""

    chain: list[str]
    stages: dict[str, Stage]
    # No model was set, so the example model and adapters run.
    example: bool = False
    # False when a team's own model has no stage file: the example prompts are then never used unasked.
    takes_cases: bool = True
    # Stages that may run with no adapter.
    on_base: set[str] = set()

    @property
    def adapters(self) -> dict[str, str]:
        return {name: stage.adapter for name, stage in self.stages.items() if stage.adapter}

    def serves(self, stage: str) -> bool:
        return stage == BASE or stage in self.on_base or stage in self.adapters


def no_adapter_message(stage: str) -> str:
    return f"No LoRA adapter configured for stage '{stage}'. Set {stage.upper()}_ADAPTER_ID, or use the stage 'base'."


def load_lineup(settings: Settings) -> Lineup:
    own_file = settings.stages not in (None, "example")
    file = read_stage_file(Path(str(settings.stages)) if own_file else EXAMPLE_FOLDER / "stages.toml")
    chosen = {name: source for name in file.stages if (source := os.environ.get(f"{name.upper()}_ADAPTER_ID"))}
    if settings.adapter_model_id and not settings.base_model_id and "hpi" in file.stages:
        chosen.setdefault("hpi", settings.adapter_model_id)
    in_file = own_file and any(stage.adapter not in (None, BASE) for stage in file.stages.values())
    example = not (settings.base_model_id or settings.model_id or chosen or in_file)

    on_base = set()
    for name, stage in file.stages.items():
        stage.adapter = chosen.get(name) or (stage.adapter if own_file or example else None)
        if stage.adapter == BASE or (name == "hpi" and not stage.adapter):
            stage.adapter = None
            on_base.add(name)
    takes_cases = example or settings.stages is not None
    return Lineup(chain=file.chain, stages=file.stages, example=example, takes_cases=takes_cases, on_base=on_base)


def read_stage_file(path: Path) -> StageFile:
    try:
        table = tomllib.loads(text := unfenced(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        hint = " It holds a no-break space, which TOML allows only inside quotes." if "\xa0" in text else ""
        raise SetupError(f"{path} is not valid TOML: {error}.{hint}") from None
    stages = table.get("stages")
    for name, stage in stages.items() if isinstance(stages, dict) else ():
        if isinstance(stage, dict) and isinstance(stage.get("schema"), str):
            stage["schema"] = _read_schema(path, name, stage["schema"])
    try:
        file = StageFile.model_validate(table)
    except ValidationError as error:
        raise SetupError(f"{path}: {_explain(error)}") from None
    if problem := next(iter(_problems(file)), None):
        raise SetupError(f"{path}: {problem}")
    for stage in file.stages.values():
        if stage.adapter and stage.adapter != BASE and (path.parent / stage.adapter).is_dir():
            stage.adapter = str((path.parent / stage.adapter).resolve())
    return file


def _read_schema(path: Path, stage: str, value: str) -> Any:
    """A schema given as a string is JSON, or the name of a JSON file beside the stage file."""
    try:
        return json.loads(value if value.lstrip().startswith("{") else read_text(path.parent / value))
    except json.JSONDecodeError as error:
        raise SetupError(f"{path}: stages.{stage}.schema is not valid JSON: {error}.") from None


def _explain(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place = ".".join(map(str, first["loc"]))
    if first["type"] != "extra_forbidden":
        return f"{place}: {first['msg']}."
    model = Stage if len(first["loc"]) > 1 else StageFile
    known = [field.alias or name for name, field in model.model_fields.items()]
    return f"{place} is not a known key. {_suggest(str(first['loc'][-1]), known)}"


def _suggest(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


def _problems(file: StageFile) -> list[str]:
    names = list(file.stages)
    found = [f"chain: there is no stage {name}. {_suggest(name, names)}" for name in file.chain if name not in names]
    if len(set(file.chain)) < len(file.chain):
        found.append("chain: a stage stands in it twice.")
    for name, stage in file.stages.items():
        if not re.fullmatch(STAGE_NAME, name) or name in {BASE, *_VARIABLES}:
            found.append(f"stages.{name}: use lower-case letters, digits and _, and not base, case, input or inputs.")
        if sum((stage.json_schema is not None, stage.choices is not None, stage.format == "text")) > 1:
            found.append(f'stages.{name}: give only one of schema, choices and format = "text".')
        try:
            if stage.json_schema is not None:
                grammar.check(Generation(format="json", json_schema=json.dumps(stage.json_schema)))
        except JobError as error:
            found.append(f"stages.{name}.schema: {error}")
        try:
            used = jinja2.meta.find_undeclared_variables(_JINJA.parse(stage.template or ""))
        except jinja2.TemplateSyntaxError as error:
            found.append(f"stages.{name}.template, line {error.lineno}: {error.message}")
            continue
        later = file.chain[file.chain.index(name) :] if name in file.chain else [name]
        known = sorted(_VARIABLES | set(names) - set(later))
        found += [
            f"stages.{name}.template: {word} is not the case, an input or an earlier stage. {_suggest(word, known)}"
            for word in sorted(used - set(known))
        ]
        if stage.template and not used:
            found.append(f"stages.{name}.template uses no input. Put {{{{ case }}}} or an earlier stage in it.")
    return found
