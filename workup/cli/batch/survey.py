"""One pass over a file before anything runs: whether it can run, which columns it has, and what to tell of it."""

from dataclasses import dataclass, field
from pathlib import Path

from workup.cli.batch.attachments import columns_of
from workup.cli.batch.recipe import Recipe
from workup.cli.batch.records import InputRow
from workup.cli.batch.rows import answer_column, ends_in_answer, prompt_columns, records_of
from workup.errors import SetupError
from workup.system import column_name


@dataclass
class Survey:
    rows: int = 0
    # Each `column_name` to its heading, in the order of their first appearance.
    headings: dict[str, str] = field(default_factory=dict)
    # By what each is about, so that it is told once.
    remarks: dict[str, str] = field(default_factory=dict)

    def add(self, record: InputRow) -> None:
        self.rows += 1
        for heading in record.cells:
            self.headings.setdefault(column_name(heading), heading)
        self.remarks |= {remark: remark for remark in record.remarks}
        for name, problem in record.unreadable.items():
            remark = f"The column {name} counts as empty where, as in line {record.line}, it holds {problem}."
            self.remarks.setdefault(f"{name}: {problem}", remark)


def survey_of(source: Path, recipe: Recipe) -> Survey:
    """Raises for a file of which no row could run, or in which a named column never appears."""
    prompts, answer = prompt_columns(recipe), answer_column(recipe)
    survey, has_prompt, has_answer, problem = Survey(), False, False, None
    needs_answer = bool(recipe.answer_column or recipe.answer_field)
    for record in records_of(source, recipe):
        survey.add(record)
        has_prompt = has_prompt or any(map(record.fields.get, prompts))
        has_answer = has_answer or answer in record.fields
        has_answer = has_answer or (needs_answer and not recipe.answer_column and ends_in_answer(record, recipe))
        if not problem and (cause := record.problem or record.problem_in(prompts)):
            problem = f"{source}, line {record.line}: {cause}. No row can run."
    if not survey.rows:
        raise SetupError(f"{source} holds no rows.")
    for name in columns_of(recipe):
        if name not in survey.headings:
            raise SetupError(problem or f"{source} has no column {name}. Correct --attach-column.")
    if not has_prompt and recipe.attach_column and not recipe.prompt_column:
        advice = "If a column holds their text, name it with --prompt-column."
        survey.remarks["no prompts"] = f"No row has {' or '.join(prompts)}, so the files go alone. {advice}"
    elif not has_prompt:
        advice = "Name the column with --prompt-column" + ("." if recipe.workup else ", or give --workup for cases.")
        raise SetupError(problem or f"{source}: no row has {' or '.join(prompts)}. {advice}")
    if needs_answer and not has_answer:
        raise SetupError(f"{source} has no column {answer}. Name the answers' column with --answer-column.")
    if recipe.group_column and column_name(recipe.group_column) not in survey.headings:
        raise SetupError(f"{source} has no column {recipe.group_column}. Correct --group-column.")
    return survey
