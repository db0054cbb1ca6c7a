"""A stage's examples, checked and split into those to train on and those that are held out."""

from dataclasses import dataclass
from pathlib import Path

from workup.errors import JobError, SetupError, pluralize
from workup.types import TrainingExample, hash_structure, hash_text
from workup.types.training import TrainingOptions
from workup_worker.engine.prompt.invocation import find_invocation, missing_invocation_error
from workup_worker.engine.sequence import Prompt
from workup_worker.training.tokens import Encoder, Tokens

_LINES_NAMED = 10


@dataclass(repr=False)
class StageExamples:
    """Both tables are by line number."""

    file: Path
    stage: str
    examples: dict[int, TrainingExample]
    tokens: dict[int, Tokens]
    held_out: list[int]

    @property
    def training(self) -> list[int]:
        return sorted(self.tokens.keys() - self.held_out)

    @property
    def not_as_served(self) -> int:
        """How many prompts have other tokens than their receipts."""
        served = {line: each.prompt_tokens_sha256 for line, each in self.examples.items()}
        return sum(served[line] not in (None, hash_structure(each.prompt)) for line, each in self.tokens.items())

    def require_invocation(self, invocation: list[int], encoder: Encoder) -> None:
        """PEFT starts at its last occurrence, so one in an answer would leave the answer's start untrained."""
        problems = {}
        for line, (prompt, answer) in self.tokens.items():
            if (start := find_invocation(Prompt("", prompt), invocation)) is None:
                problems[line] = missing_invocation_error(self.stage, invocation, encoder.vocabulary).message
            elif start != find_invocation(Prompt("", prompt + answer), invocation):
                problems[line] = "Its answer holds the adapter's invocation. Choose other words in --invocation."
        _refuse(self.file, problems)


def prepare(
    file: Path, rows: dict[int, TrainingExample], stage: str, encoder: Encoder, options: TrainingOptions
) -> StageExamples:
    own = {line: each for line, each in rows.items() if each.stage in (stage, None)}
    tokens, problems = {}, {}
    for line, example in own.items():
        try:
            tokens[line] = encoder.encode(stage, example)
        except JobError as error:
            problems[line] = error.message
    _refuse(file, problems)
    return StageExamples(file, stage, own, tokens, held_out(own, options.held_out, options.seed))


def held_out(examples: dict[int, TrainingExample], share: float, seed: int) -> list[int]:
    """The lines of whole groups, so that no patient is on both sides. A work-up with no group is a group of its own.

    The groups are ranked by a hash of their names, so a later, larger export holds out mostly the same ones.
    """
    groups = {line: each.group or each.workup_id or f"line {line}" for line, each in examples.items()}
    ranked = sorted(set(groups.values()), key=lambda group: hash_text(f"{seed} {group}"))
    chosen = set(ranked[: min(max(round(share * len(ranked)), share > 0), len(ranked) - 1)])
    return [line for line, group in groups.items() if group in chosen]


def _refuse(file: Path, problems: dict[int, str]) -> None:
    if not problems:
        return
    first, *others = problems
    listed = ", ".join([*map(str, others[:_LINES_NAMED]), *["..."] * (len(others) > _LINES_NAMED)])
    more = f" {pluralize(len(others), 'other line')} cannot be used either: {listed}." if others else ""
    raise SetupError(f"{file}, line {first}: {problems[first]}{more} Remove or change what cannot be used.")
