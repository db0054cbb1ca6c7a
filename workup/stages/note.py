"""The stage file's `[note]` table, and the validation of its template. `workup.notes` renders the note."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import jinja2.meta
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import BaseModel, ConfigDict, Field

from workup.types import limits

if TYPE_CHECKING:
    from workup.stages.stage_file import Stage

# The variables that a note's template has besides the stages. A stage with the same name hides the variable.
PATIENT, SECTIONS = "patient", "sections"
_FILE_NAME = re.compile(r"[^{}\n]+\.\w{1,8}")
# These tags are refused because they process text that is already escaped, or load another template.
_UNSUPPORTED: dict[type[nodes.Node], str] = {
    nodes.Macro: "macro",
    nodes.CallBlock: "call",
    nodes.FilterBlock: "filter",
    nodes.AssignBlock: "set ... endset",
    nodes.Include: "include",
    nodes.Extends: "extends",
    nodes.Import: "import",
    nodes.FromImport: "from ... import",
}


class NoteConfig(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str = Field("Work-up note", pattern=r"\S", max_length=200, description="The note's title.")
    template: str | None = Field(
        None,
        max_length=limits.NOTE_TEMPLATE_LENGTH,
        description="Markdown with Jinja. Without a template, the note has one section for each stage.",
    )
    type: str | None = Field(None, pattern=r"^[0-9]{1,7}-[0-9]$", description="The LOINC code of the document type.")


def is_file_name(template: str) -> bool:
    return bool(_FILE_NAME.fullmatch(template))


def problems(note: NoteConfig, stages: Mapping[str, "Stage"]) -> Iterator[str]:
    if note.template is None:
        return
    jinja = ImmutableSandboxedEnvironment()
    try:
        tree = jinja.parse(note.template)
        used = jinja2.meta.find_undeclared_variables(tree)
    except jinja2.TemplateSyntaxError as error:
        yield f"note.template, line {error.lineno}: {error.message}"
        return
    for node in tree.find_all(tuple(_UNSUPPORTED)):
        yield f"note.template, line {node.lineno}: a note cannot use `{_UNSUPPORTED[type(node)]}`."
    known = sorted({*stages, PATIENT, SECTIONS})
    for word in sorted(used - set(known)):
        yield f"note.template: {word} is not a stage. Choose from: {', '.join(known)}."
    if not used - ({PATIENT} - set(stages)):
        yield f"note.template shows no output. Put a stage in it, as {{{{ {SECTIONS}.{next(iter(stages))} }}}}."
    fields = {PATIENT: ["id", "system", "name"], SECTIONS: list(stages)}
    fields |= {name: _fields_of(stage) for name, stage in stages.items()}
    methods = {id(call.node) for call in tree.find_all(nodes.Call)}
    for read in tree.find_all(nodes.Getattr):
        name = read.node.name if isinstance(read.node, nodes.Name) and id(read) not in methods else ""
        if name in used and (listed := fields.get(name)) and read.attr not in listed:
            yield f"note.template, line {read.lineno}: {name} has no {read.attr}. Choose from: {', '.join(listed)}."


def _fields_of(stage: "Stage") -> list[str]:
    """The fields of the stage's output. It is empty if the schema allows other fields too."""
    schema: dict[str, Any] = stage.json_schema or {}
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return list(schema.get("properties", ())) if is_closed and not (stage.for_each or stage.interview) else []
