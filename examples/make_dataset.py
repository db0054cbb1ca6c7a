"""Writes the example's training data for `workup train`. workup/example/README.md has the whole recipe."""

import argparse
import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path

from agentclinic import Case, read_cases
from histories import as_case, short_notes, varied, visits
from patients import patients

from workup.datasets.examples import write_examples
from workup.errors import WorkupError
from workup.stages import StageConfig, StageContext, load_stage_config, resolve_generation
from workup.system import Settings
from workup.types import Generation, JobRequest, TrainingExample, WorkupRequest

# How many examples are made up, beside the cases themselves.
_VARIED_HISTORIES, _INTERVIEWS, _QUESTIONS = 220, 100, 600
# These stages have little but their format to learn.
_ENOUGH_CASES = {"pe": 55, "ddx": 60, "cdf": 40}


def examples(cases: list[Case], dialogues: list[Case]) -> Iterator[TrainingExample]:
    """A case and its variations are one group, so `--held-out` keeps them together."""
    stage_config = load_stage_config(Settings(stages="example"))
    histories = [*cases, *varied(cases, _VARIED_HISTORIES), *dialogues, *_interviews(stage_config, _INTERVIEWS, seed=0)]
    for stage in stage_config.chain:
        for case in histories if stage == "hpi" else cases[: _ENOUGH_CASES.get(stage)]:
            yield _example(case.generation(stage, stage_config), case.targets[stage], case.line)
    yield from _questions(stage_config)


def second_pass(cases: list[Case]) -> Iterator[TrainingExample]:
    """For `hpi` alone. Beside the short notes are enough full cases and interviews that it does not forget them."""
    stage_config = load_stage_config(Settings(stages="example"))
    for case in [*short_notes(cases, 300), *varied(cases, 110, seed=1), *_interviews(stage_config, 30, seed=4)]:
        yield _example(case.generation("hpi", stage_config), case.targets["hpi"], case.line)


def _interviews(stage_config: StageConfig, count: int, seed: int) -> Iterator[Case]:
    """Most are whole. One in four is ended early, as a patient may do."""
    turns = stage_config.stages["ask"].interview.max_turns
    for number, patient in enumerate(patients(count, seed)):
        for _ in range(turns if number % 4 else number // 4 % turns):
            patient.answer(patient.next_question())
        yield as_case(patient.history, "interview")


def _questions(stage_config: StageConfig) -> Iterator[TrainingExample]:
    """Each patient gives one example: the interview up to some turn, and the next question."""
    chance = random.Random(0)
    for patient in patients(_QUESTIONS, seed=1):
        for _ in range(chance.randrange(stage_config.stages["ask"].interview.max_turns)):
            patient.answer(patient.next_question())
        context = StageContext(WorkupRequest(case=patient.history.case("interview")).case)
        generation = resolve_generation(JobRequest(stage="ask"), stage_config, context, compat=False)
        yield _example(generation, json.dumps({"question": patient.next_question()}))


def _example(generation: Generation, answer: str, line: int = 0) -> TrainingExample:
    return TrainingExample(
        prompt=[each.model_dump(exclude_none=True) for each in generation.messages],
        completion=[{"role": "assistant", "content": answer}],
        stage=generation.stage,
        group=f"case-{line}" if line else None,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="AgentClinic's agentclinic_medqa_extended.jsonl")
    parser.add_argument("--visits", type=Path, help="ACI-Bench's clinicalnlp_taskB_test1.csv, for real dialogue")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--second-pass", action="store_true", help="write the examples that `hpi` trains on next")
    options = parser.parse_args()
    try:
        cases, _ = read_cases(options.data)
        dialogues = list(visits(options.visits)) if options.visits else []
        count = write_examples(options.out, second_pass(cases) if options.second_pass else examples(cases, dialogues))
    except (WorkupError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {count} examples to {options.out}.")


if __name__ == "__main__":
    main()
