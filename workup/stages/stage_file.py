"""Reads and validates the stage file: each stage's adapter, prompts, schema and limits, and the stage chains."""

import difflib
import os
import re
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import jinja2.meta
from pydantic import BaseModel, ConfigDict, Field, JsonValue, StrictBool, ValidationError

from workup.errors import JobError, SetupError, explain_validation_error
from workup.schemas import grammar
from workup.stages import control_flow
from workup.stages.list_files import ListFile, read_list
from workup.stages.lists import CodeList, Entries, missing_list_message
from workup.stages.note import NoteConfig, is_file_name
from workup.stages.note import problems as note_problems
from workup.stages.templates import JINJA
from workup.system import read_text, strip_code_fence
from workup.types import BASE, NotJson, limits, strict_json
from workup.types.interviews import InterviewConfig
from workup.types.reasoning import ReasoningEffort
from workup.types.review import ReviewConditions, ReviewRule

STAGE_NAME = r"[a-z][a-z0-9_]{0,39}"
CHAIN_NAME = r"[a-z][a-z0-9_-]{0,39}"
# The value of `chat_template` that selects the template saved with the stage's adapter.
ADAPTER_TEMPLATE = "adapter"

# The template variable that holds the stage's schema. A stage with the same name hides it.
SCHEMA_VARIABLE = "schema"
_VARIABLES = {"case", "input", "inputs"}


class Stage(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_by_name=True)

    title: str | None = Field(default=None, description="The name to show to people.")
    adapter: str | None = Field(
        default=None, description="The LoRA adapter's folder or Hugging Face Hub id, or `base` for no adapter."
    )
    chat_template: str | None = Field(
        default=None, description="`adapter`, `base` or a Jinja file. Default: the adapter's template, if it has one."
    )
    system: str | None = Field(default=None, description="The system message.")
    template: str | None = Field(
        default=None,
        description="The Jinja template of the prompt. Without one, the case is sent to the model unchanged.",
    )
    media: bool | None = Field(
        default=None,
        description="Whether the prompt includes the case's media. Default: true if it includes the case's text.",
    )
    format: Literal["json", "text"] = Field(default="json", description="Whether the output is JSON or free text.")
    json_schema: dict[str, JsonValue] | None = Field(
        None, alias="schema", description="The JSON Schema that the output must fit."
    )
    choices: list[str] | None = Field(None, min_length=1, description="Labels, of which the output must be one.")
    max_new_tokens: int = Field(
        300, ge=1, le=limits.NEW_TOKENS, description="The most tokens that the output may have."
    )
    min_new_tokens: int | None = Field(
        None,
        ge=0,
        description="The fewest tokens before the model may stop. It applies only to JSON that no grammar constrains.",
    )
    on_limit: Literal["fail", "close"] = Field(
        default="fail", description="What happens when the tokens run out: `fail` the job, or `close` the output early."
    )
    on_cut: Literal["report", "fail"] | None = Field(
        default=None,
        description="What happens when a limit in the schema cuts a value short: `report` it, or `fail` the job.",
    )
    choose: Literal["greedy", "likeliest"] = Field(
        default="greedy",
        description="How one of `choices` is picked: `greedy` writes it token by token, and `likeliest` scores each "
        "whole label.",
    )
    confidence: bool = Field(
        default=False, description="Whether to report the model's confidence in each value of its JSON."
    )
    reasoning_effort: ReasoningEffort | None = Field(
        default=None, description="How long a reasoning model may think first: a level, or a number of tokens."
    )
    review: ReviewRule | None = Field(
        default=None, description="When a work-up is held for a reviewer after this stage."
    )
    interview: InterviewConfig | None = Field(default=None, description="Set if the stage interviews the patient.")
    needs_input: StrictBool | list[str] = Field(
        default=False,
        description="Whether the stage waits for input before it runs, or the named chains in which it does.",
    )
    when: str | None = Field(
        default=None, description="An expression over earlier outputs. The stage is skipped unless it is true."
    )
    for_each: str | None = Field(
        default=None, description="An expression that gives a list. The stage runs once for each item."
    )

    def needs_input_in(self, chain: str | None) -> bool:
        return chain in self.needs_input if isinstance(self.needs_input, list) else self.needs_input

    def key_needing_earlier_stage(self, chain: str | None) -> str | None:
        """The key, if any, that prevents this stage from being the first of a work-up."""
        keys = {"when": self.when, "for_each": self.for_each, "needs_input": self.needs_input_in(chain)}
        return next((key for key, value in keys.items() if value), None)

    @property
    def holds_on_low_confidence(self) -> bool:
        return isinstance(self.review, ReviewConditions) and self.review.below is not None

    @property
    def holds_on_cut(self) -> bool:
        return isinstance(self.review, ReviewConditions) and self.review.cut

    @cached_property
    def compiled_template(self) -> jinja2.Template:
        return JINJA.from_string(self.template or "")

    @cached_property
    def sees_media(self) -> bool:
        return self.reads_case if self.media is None else self.media

    @cached_property
    def reads_case(self) -> bool:
        return self.template is None or "case" in jinja2.meta.find_undeclared_variables(JINJA.parse(self.template))


class StageFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    chain: list[str] = Field(
        min_length=1, description="The default stage chain: the stages that a work-up runs, in order."
    )
    chains: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(
        default={}, description="Other stage chains, by name."
    )
    stages: dict[str, Stage] = Field(min_length=1, description="The stages, by name.")
    # The TOML file gives a file name or a `ListFile` for each list, which `read_stage_file` replaces with the entries.
    lists: dict[str, Entries | CodeList] = Field(
        default={}, description="The entries of each list that `x-list` may name."
    )
    note: NoteConfig = Field(default=NoteConfig(), description="How a work-up's note is rendered.")


def read_stage_file(path: Path, encoding: str | None = None) -> StageFile:
    try:
        table = tomllib.loads(text := strip_code_fence(read_text(path, encoding=encoding)))
    except tomllib.TOMLDecodeError as error:
        hint = " It holds a no-break space, which TOML allows only inside quotes." if "\xa0" in text else ""
        raise SetupError(f"{path} is not valid TOML: {error}.{hint}") from None
    stages = table.get("stages")
    for name, stage in stages.items() if isinstance(stages, dict) else ():
        # A schema given as a string is JSON, or the name of a JSON file beside the stage file.
        if isinstance(stage, dict) and isinstance(given := stage.get("schema"), str):
            source = given if given.lstrip().startswith("{") else read_text(path.parent / given, encoding=encoding)
            try:
                stage["schema"] = strict_json.loads(source)
            except NotJson as error:
                raise SetupError(f"{path}: stages.{name}.schema: {error}.") from None
    if isinstance(lists := table.get("lists"), dict):
        files = {name: _list_file(path, name, given) for name, given in lists.items() if isinstance(given, str | dict)}
        lists |= {name: read_list(path.parent, given, encoding) for name, given in files.items()}
    if isinstance(note := table.get("note"), dict) and is_file_name(str(note.get("template", ""))):
        note["template"] = read_text(path.parent / str(note["template"]), encoding=encoding)
    try:
        file = StageFile.model_validate(table)
    except ValidationError as error:
        raise SetupError(f"{path}: {explain_validation_error(error, if_unknown=_suggest_key)}") from None
    if problem := next(iter(stage_file_problems(file)), None):
        raise SetupError(f"{path}: {problem}")
    for name, stage in file.stages.items():
        if stage.adapter and stage.adapter != BASE and (path.parent / stage.adapter).is_dir():
            stage.adapter = str((path.parent / stage.adapter).resolve())
        if stage.chat_template is not None and stage.chat_template not in (ADAPTER_TEMPLATE, BASE):
            stage.chat_template = _template_file(path, name, stage.chat_template)
    return file


def _list_file(path: Path, name: str, given: str | dict[str, object]) -> ListFile:
    try:
        return ListFile.model_validate({"file": given} if isinstance(given, str) else given)
    except ValidationError as error:
        problem = explain_validation_error(
            error, if_unknown=lambda keys: _suggest(keys[-1], list(ListFile.model_fields))
        )
        raise SetupError(f"{path}: lists.{name}: {problem}") from None


def _template_file(path: Path, stage: str, given: str) -> str:
    # Path.is_file raises an error for a name that is too long, as when a whole template was pasted here.
    if not os.path.isfile(file := path.parent / given):  # noqa: PTH113
        raise SetupError(
            f'{path}: stages.{stage}.chat_template: give "{ADAPTER_TEMPLATE}", "{BASE}" '
            "or a Jinja file beside this one. "
            f"There is no file {given[:60]!r}."
        )
    return str(file.resolve())


def _suggest_key(path: list[str]) -> str:
    tables: dict[str, type[BaseModel]] = {"review": ReviewConditions, "interview": InterviewConfig}
    outer = StageFile if not path[1:] else NoteConfig if path[0] == "note" else Stage
    fields = (tables.get(path[2], Stage) if len(path) > 3 else outer).model_fields
    return _suggest(path[-1], [field.alias or name for name, field in fields.items()])


def _suggest(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."


def stage_file_problems(file: StageFile) -> list[str]:
    names = list(file.stages)
    chains = {"chain": file.chain} | {f"chains.{name}": chain for name, chain in file.chains.items()}
    misnamed = [name for name in file.chains if not re.fullmatch(CHAIN_NAME, name)]
    found = [f"chains.{name}: use up to 40 lower-case letters, digits, _ and -, a letter first." for name in misnamed]
    for key, chain in chains.items():
        found += [f"{key}: there is no stage {name}. {_suggest(name, names)}" for name in chain if name not in names]
        if len(set(chain)) < len(chain):
            found.append(f"{key}: a stage is listed twice.")
    for name, stage in file.stages.items():
        if not re.fullmatch(STAGE_NAME, name) or name in {BASE, *_VARIABLES}:
            found.append(f"stages.{name}: use lower-case letters, digits and _, and not base, case, input or inputs.")
        if sum((stage.json_schema is not None, stage.choices is not None, stage.format == "text")) > 1:
            found.append(f'stages.{name}: give only one of schema, choices and format = "text".')
        if stage.choose == "likeliest" and not stage.choices:
            found.append(f"stages.{name}.choose: it needs choices.")
        if stage.confidence and (stage.choices or stage.format == "text"):
            found.append(f"stages.{name}.confidence: it needs an output in JSON.")
        if stage.review == ReviewConditions():
            found.append(f'stages.{name}.review: give "always", or a table with `below`, `when` or `cut = true`.')
        if stage.holds_on_low_confidence and stage.choose != "likeliest" and (stage.choices or stage.format == "text"):
            found.append(f'stages.{name}.review.below: it needs an output in JSON, or choose = "likeliest".')
        try:
            if stage.json_schema is not None:
                grammar.check(stage.json_schema)
                if missing := missing_list_message(grammar.marks_of(stage.json_schema), file.lists):
                    found.append(f"stages.{name}.schema: {missing}")
            if stage.choices:
                grammar.check_choices(stage.choices)
        except JobError as error:
            found.append(f"stages.{name}.{'choices' if stage.choices else 'schema'}: {error}")
        try:
            used = jinja2.meta.find_undeclared_variables(JINJA.parse(stage.template or ""))
        except jinja2.TemplateSyntaxError as error:
            found.append(f"stages.{name}.template, line {error.lineno}: {error.message}")
            continue
        # A template may use another stage, unless that stage comes later in every chain that has this one.
        behind = [set(chain[chain.index(name) :]) for chain in chains.values() if name in chain]
        later = set.intersection(*behind) if behind else {name}
        found += control_flow.problems(file, name, set(names) - later, used)
        known = sorted(
            _VARIABLES | {SCHEMA_VARIABLE, *names} - later | ({control_flow.ITEM_VARIABLE} if stage.for_each else set())
        )
        found += [
            f"stages.{name}.template: {word} is not the case, an input or an earlier stage. {_suggest(word, known)}"
            for word in sorted(used - set(known))
        ]
        if stage.template and not used - ({SCHEMA_VARIABLE} - set(names)) and not stage.media:
            found.append(f"stages.{name}.template uses no input. Put {{{{ case }}}} or an earlier stage in it.")
    return [*found, *note_problems(file.note, file.stages)]
