"""Validates the stage-file keys that decide whether, when and how often a stage runs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import jinja2

from workup.stages import expressions
from workup.types.review import ReviewConditions

if TYPE_CHECKING:
    from workup.stages.stage_file import Stage, StageFile

# The variable by which a stage with `for_each` reads its item.
ITEM_VARIABLE = "item"


def problems(file: "StageFile", name: str, earlier: set[str], in_template: set[str]) -> Iterator[str]:
    """`earlier` is the stages that may come before this one, and `in_template` is its template's variables."""
    stage, own = file.stages[name], {name, *([ITEM_VARIABLE] if file.stages[name].for_each else [])}
    sources = {
        "when": (stage.when, earlier),
        "for_each": (stage.for_each, earlier),
        "interview.until": (stage.interview and stage.interview.until, earlier | own),
        "review.when": (stage.review.when if isinstance(stage.review, ReviewConditions) else None, earlier | own),
    }
    for key, (source, known) in sources.items():
        if isinstance(source, str):
            yield from (f"stages.{name}.{key}: {each}" for each in _expression_problems(file, source, known, name))
    for chain, stages in ((None, file.chain), *file.chains.items()):
        if stages[0] == name and (found := stage.key_needing_earlier_stage(chain)):
            yield f"stages.{name}.{found}: a chain's first stage always runs at once, so it cannot have this."
    for chain in stage.needs_input if isinstance(stage.needs_input, list) else ():
        if name not in file.chains.get(chain, ()):
            yield f"stages.{name}.needs_input: {chain} is not one of the [chains] that have this stage."
    if stage.for_each and (ITEM_VARIABLE not in in_template or ITEM_VARIABLE in file.stages):
        yield (
            f"stages.{name}.for_each: its template must use {{{{ {ITEM_VARIABLE} }}}}, and no stage may have that name."
        )
    if stage.interview:
        yield from (f"stages.{name}.interview: {each}" for each in _interview_problems(stage, in_template))


def _expression_problems(file: "StageFile", source: str, known: set[str], own: str) -> Iterator[str]:
    try:
        variables, fields = expressions.names_in(source)
    except jinja2.TemplateSyntaxError as error:
        yield f"{str(error.message).rstrip('.')}. Write the expression without {{{{ }}}}."
        return
    for word in sorted(variables - known):
        yield f"{word} is not an output that it can read. Choose from: {', '.join(sorted(known)) or 'none'}."
    for name, field in sorted(fields):
        stage = file.stages.get(name)
        # For a stage with `for_each`, later stages see a list of its outputs, so its schema does not apply.
        schema = (stage.json_schema or {}) if stage and (name == own or not stage.for_each) else {}
        listed = schema.get("properties")
        is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        if is_closed and isinstance(listed, dict) and field not in listed:
            yield f"the schema of {name} has no field {field}. Choose from: {', '.join(listed)}."


def _interview_problems(stage: "Stage", in_template: set[str]) -> Iterator[str]:
    if stage.for_each:
        yield "it cannot have for_each too."
    if stage.template is not None and "case" not in in_template:
        yield "its template must use {{ case }}, which has the questions and answers so far."
    listed = (stage.json_schema or {}).get("properties")
    if stage.format == "json" and not stage.choices and not (isinstance(listed, dict) and "question" in listed):
        yield 'give it format = "text", or a schema with the property `question`.'
