"""Evaluates the example adapters on the AgentClinic cases that training keeps out.

python examples/evaluate_adapters.py loss DATA       each stage's loss, with its adapter and on the bare base
python examples/evaluate_adapters.py workups DATA    whole work-ups, on a running `workup serve`
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import httpx
import jsonschema
from agentclinic import Case, read_cases, same_diagnosis

from workup.stages import EXAMPLE_MODEL, Lineup, load_lineup
from workup.system import Settings


def report_loss(cases: list[Case], lineup: Lineup) -> None:
    import torch
    from peft import PeftModel
    from train_adapters import encode, load_base, target_loss
    from transformers import AutoTokenizer

    @torch.no_grad()
    def loss(model: Any, examples: list[tuple[list[int], list[int]]]) -> float:
        return sum(target_loss(model, *example).item() for example in examples) / len(examples)

    tokenizer, base = AutoTokenizer.from_pretrained(EXAMPLE_MODEL), load_base()
    for stage, adapter in lineup.adapters.items():
        examples = encode(cases, stage, lineup, tokenizer)
        bare = loss(base, examples)
        model = PeftModel.from_pretrained(base, adapter)
        print(f"{stage}: {loss(model, examples):.2f} with its adapter, {bare:.2f} on the bare base")
        base = model.unload()


def report_workups(cases: list[Case], lineup: Lineup, url: str) -> None:
    key = os.environ.get("REMOTE_API_KEY")
    whole = first = listed = repeats = 0
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=60) as api:
        workups = [api.post("/v1/workups", json=case.request).raise_for_status().json() for case in cases]
        for case, workup in zip(cases, workups, strict=True):
            while workup["status"] not in ("succeeded", "failed", "cancelled"):
                workup = api.get(f"/v1/workups/{workup['id']}", params={"wait": 30}).raise_for_status().json()
            if failed := next((job for job in workup["jobs"] if job["status"] != "succeeded"), None):
                print(f"line {case.line}: {failed['stage']} {failed['status']}: {failed['error']}")
                continue
            outputs = {job["stage"]: json.loads(job["result"]["text"]) for job in workup["jobs"]}
            for stage in lineup.chain:
                jsonschema.validate(outputs[stage], lineup.stages[stage].json_schema)
            differential = outputs["ddx"]["differential"]
            hits = [same_diagnosis(guess, case.diagnosis) for guess in differential]
            whole, first, listed = whole + 1, first + hits[0], listed + any(hits)
            repeats += len(set(differential)) < len(differential)
            print(f"line {case.line}: {case.diagnosis} | {'; '.join(differential)}")
    print(f"{whole} of {len(cases)} went through every stage with schema-valid outputs.")
    print(f"The diagnosis was first in {first} differentials, and anywhere in {listed}; {repeats} repeat an entry.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["loss", "workups"])
    parser.add_argument("data", type=Path, help="AgentClinic's agentclinic_medqa_extended.jsonl")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    options = parser.parse_args()

    _, cases = read_cases(options.data)
    lineup = load_lineup(Settings(stages="example"))
    if options.what == "loss":
        report_loss(cases, lineup)
    else:
        report_workups(cases, lineup, options.url)


if __name__ == "__main__":
    main()
