"""Writes the example's training data for `workup train`. workup/example/README.md has the whole recipe."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from agentclinic import Case, read_cases
from histories import varied, visits

from workup.datasets.examples import write_examples
from workup.errors import WorkupError
from workup.stages import load_stage_config
from workup.system import Settings
from workup.types import TrainingExample


def examples(cases: list[Case], dialogues: list[Case]) -> Iterator[TrainingExample]:
    """A case and its variations are one group, so `--held-out` keeps them together."""
    stage_config = load_stage_config(Settings(stages="example"))
    for stage in stage_config.chain:
        for case in [*cases, *varied(cases, len(cases)), *dialogues] if stage == "hpi" else cases:
            yield TrainingExample(
                prompt=[each.model_dump(exclude_none=True) for each in case.generation(stage, stage_config).messages],
                completion=[{"role": "assistant", "content": case.targets[stage]}],
                stage=stage,
                group=f"case-{case.line}" if case.line else None,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="AgentClinic's agentclinic_medqa_extended.jsonl")
    parser.add_argument("--visits", type=Path, help="ACI-Bench's clinicalnlp_taskB_test1.csv, for real dialogue")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    try:
        cases, _ = read_cases(options.data)
        count = write_examples(options.out, examples(cases, list(visits(options.visits)) if options.visits else []))
    except (WorkupError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {count} examples to {options.out}.")


if __name__ == "__main__":
    main()
