"""What the grammar does for a small model: each task runs with it and without, greedily, on the bare base.

python benchmarks/schemas.py --schemas FOLDER    how many of the folder's JSON Schemas get a valid instance
python benchmarks/schemas.py --lists 24          whether the grammar harms the extraction of a list
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path
from typing import Any

from rich.progress import Progress

from workup.errors import JobError
from workup.stages import EXAMPLE_MODEL, load_stage_config
from workup.system import Settings
from workup.types import Generation, Message, Result
from workup_worker.engine import Engine, load_engine

SYMPTOMS = [
    *("fever", "dry cough", "headache", "nausea", "chest pain", "dizziness", "night sweats", "sore throat"),
    *("back pain", "fatigue", "blurred vision", "weight loss", "palpitations", "vomiting", "itching", "chills"),
]
LIST_SCHEMA = {
    "type": "object",
    "properties": {"age": {"type": "integer"}, "symptoms": {"type": "array", "items": {"type": "string"}}},
    "required": ["age", "symptoms"],
    "additionalProperties": False,
}

Outcome = Result | JobError


def run_with_and_without_grammar(engine: Engine, tasks: list[tuple[str, Any]], limit: int) -> dict[str, list[Outcome]]:
    """Each prompt and schema's outcome, with the grammar and without."""
    outcomes: dict[tuple[int, bool], Outcome] = {}
    running = {}
    for number, (prompt, schema) in enumerate(tasks):
        for constrain in (True, False):
            generation = Generation(
                messages=[
                    Message(role="system", content="Answer with one JSON value and nothing else."),
                    Message(role="user", content=prompt),
                ],
                format="json",
                json_schema=json.dumps(schema),
                constrain=constrain,
                max_new_tokens=limit,
            )
            try:
                engine.add(sequence := engine.prepare(generation))
                running[sequence] = number, constrain
            except JobError as refusal:
                outcomes[number, constrain] = JobError("refused", refusal.message)
    with Progress(transient=True) as progress:
        bar = progress.add_task("Generating", total=2 * len(tasks))
        while engine.busy:
            for update in engine.step():
                if outcome := update.result or update.error:
                    outcomes[running[update.sequence]] = outcome
            progress.update(bar, completed=len(outcomes))
    ways = {"with the grammar": True, "without it": False}
    return {way: [outcomes[number, constrain] for number in range(len(tasks))] for way, constrain in ways.items()}


def report_schemas(engine: Engine, files: list[Path], limit: int) -> None:
    schemas = [json.loads(file.read_bytes()) for file in files]
    prompts = [f"Write a short example that fits this JSON Schema:\n{json.dumps(schema)}" for schema in schemas]
    for way, outcomes in run_with_and_without_grammar(engine, list(zip(prompts, schemas, strict=True)), limit).items():
        counts = Counter(outcome.code if isinstance(outcome, JobError) else "valid" for outcome in outcomes)
        print(f"{len(files)} schemas {way}: " + ", ".join(f"{count} {name}" for name, count in counts.most_common()))
        for file, outcome in zip(files, outcomes, strict=True):
            if isinstance(outcome, JobError) and outcome.code == "refused":
                print(f"  {file.name}: {outcome.message}")


def report_lists(engine: Engine, count: int, limit: int) -> None:
    rng = random.Random(0)
    truths = [rng.sample(SYMPTOMS, rng.randint(2, 4)) for _ in range(count)]
    ask = 'Give the patient\'s "age" and the list of "symptoms" as a JSON object.'
    notes = [f"A {rng.randint(18, 90)}-year-old has {', '.join(rest)} and {last}." for *rest, last in truths]
    ways = run_with_and_without_grammar(engine, [(f"{note}\n{ask}", LIST_SCHEMA) for note in notes], limit)
    for way, outcomes in ways.items():
        lists = [each.json["symptoms"] if isinstance(each, Result) else None for each in outcomes]
        exact = sum([item.lower() for item in found or ()] == truth for found, truth in zip(lists, truths, strict=True))
        print(f"{count} notes {way}: {count - lists.count(None)} valid, {exact} exact lists, {lists.count([])} empty")
    pairs = [(constrained, free) for constrained, free in zip(*ways.values(), strict=True) if isinstance(free, Result)]
    same = sum(isinstance(constrained, Result) and constrained.text == free.text for constrained, free in pairs)
    print(f"The grammar left {same} of the {len(pairs)} valid free answers unchanged.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--schemas", type=Path, metavar="FOLDER", help="searched for *.json")
    parser.add_argument("--lists", type=int, metavar="NOTES")
    parser.add_argument("--model", default=EXAMPLE_MODEL)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--max-new-tokens", type=int, default=256)
    options = parser.parse_args()
    files = sorted(options.schemas.rglob("*.json")) if options.schemas else []
    if not (files or options.lists):
        parser.error("give --schemas a folder that holds *.json files, or --lists a number")

    settings = Settings(base_model_id=options.model, slots=options.slots)
    engine = load_engine(settings, load_stage_config(settings))
    print(f"{options.model}, {engine.info.quantization}, {engine.info.runner} runner")
    if options.lists:
        report_lists(engine, options.lists, options.max_new_tokens)
    if files:
        report_schemas(engine, files, options.max_new_tokens)


if __name__ == "__main__":
    main()
