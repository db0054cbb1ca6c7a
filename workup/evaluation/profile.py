"""Scans a file before anything runs, to find whether it can run, which columns it has, and what to warn about."""

from dataclasses import dataclass, field
from pathlib import Path

from workup.datasets.records import InputRow
from workup.errors import SetupError
from workup.evaluation.answers import ABSENT, parse_field_path, parse_if_json
from workup.evaluation.options import BatchOptions
from workup.evaluation.rows import (
    answer_column,
    attachment_columns,
    ends_in_answer,
    prompt_columns,
    read_rows,
    records_of,
)
from workup.system import column_name


@dataclass
class FileProfile:
    rows: int = 0
    # Maps each `column_name` to its heading, in order of first appearance.
    headings: dict[str, str] = field(default_factory=dict)
    # Notices for the user, keyed by subject so that each is shown once.
    remarks: dict[str, str] = field(default_factory=dict)

    def add(self, record: InputRow) -> None:
        self.rows += 1
        for heading in record.cells:
            self.headings.setdefault(column_name(heading), heading)
        self.remarks |= {remark: remark for remark in record.remarks}
        for name, problem in record.unreadable.items():
            remark = f"The column {name} counts as empty where, as in line {record.line}, it holds {problem}."
            self.remarks.setdefault(f"{name}: {problem}", remark)


def profile_file(source: Path, options: BatchOptions) -> FileProfile:
    """Raises `SetupError` if no row could run, or if a column that an option names never appears."""
    prompts, answer = prompt_columns(options), answer_column(options)
    profile, has_prompt, has_answer, problem = FileProfile(), False, False, None
    needs_answer = bool(options.answer_column or options.answer_field)
    for record in records_of(source, options):
        profile.add(record)
        has_prompt = has_prompt or any(map(record.fields.get, prompts))
        has_answer = has_answer or answer in record.fields
        has_answer = has_answer or (needs_answer and not options.answer_column and ends_in_answer(record, options))
        if not problem and (cause := record.problem or record.problem_in(prompts)):
            problem = f"{source}, line {record.line}: {cause}. No row can run."
    if not profile.rows:
        raise SetupError(f"{source} holds no rows.")
    for name in attachment_columns(options):
        if name not in profile.headings:
            raise SetupError(problem or f"{source} has no column {name}. Correct --attach-column.")
    if not has_prompt and options.attach_column and not options.prompt_column:
        advice = "If a column holds their text, name it with --prompt-column."
        profile.remarks["no prompts"] = f"No row has {' or '.join(prompts)}, so the files go alone. {advice}"
    elif not has_prompt:
        advice = "Name the column with --prompt-column" + ("." if options.workup else ", or give --workup for cases.")
        raise SetupError(problem or f"{source}: no row has {' or '.join(prompts)}. {advice}")
    if needs_answer and not has_answer:
        raise SetupError(f"{source} has no column {answer}. Name the answers' column with --answer-column.")
    if options.group_column and column_name(options.group_column) not in profile.headings:
        raise SetupError(f"{source} has no column {options.group_column}. Correct --group-column.")
    if len(options.paths) > 1:
        _check_fields(source, options)
    return profile


def _check_fields(source: Path, options: BatchOptions) -> None:
    """With several fields, each answer is a whole output. A field that no answer has would silently get no score."""
    missing = options.answer_field
    for row in read_rows(source, options, to_send=False):
        answer = parse_if_json(row.answer)
        if not (missing := [name for name in missing if options.answer_at(answer, parse_field_path(name)) is ABSENT]):
            return
    raise SetupError(f"No answer in {source} has the field {missing[0]}. With several fields, answers must be JSON.")
