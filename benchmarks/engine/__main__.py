"""Runs the benchmark's parts on one model, and adds what they measure to a JSON file."""

import argparse
import json
from pathlib import Path

from workup.stages import EXAMPLE_MODEL

from . import grounding, guarantees, host, roofline, speed, visits
from .workload import Workload

PARTS = {
    "workup": speed.workup,
    "limit": roofline.share,
    "generate": speed.generate,
    "runners": speed.runners,
    "gains": speed.gains,
    "rest": speed.rest,
    "host": host.step,
    "grounds": grounding.cost,
    "same-bytes": guarantees.same_bytes,
    "accuracy": guarantees.accuracy,
    "growth": guarantees.growth,
    "memory": guarantees.memory,
    "start": guarantees.start,
}


def main() -> None:
    names = ["adapters", "llama-one", "llama-sixteen", "visits", "llama-visits", *PARTS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine", description=__doc__)
    parser.add_argument("data", type=Path, help="AgentClinic's agentclinic_medqa_extended.jsonl")
    parser.add_argument("folder", type=Path, help="for the adapters; holds llama.cpp's GGUF files too")
    parser.add_argument("--model", default=EXAMPLE_MODEL)
    parser.add_argument("--visits", type=Path, help="an ACI-Bench CSV file; without it, its parts are left out")
    parser.add_argument("--llama-server", type=Path, help="a native build; without it, its parts are left out")
    parser.add_argument("--llama-options", help="in place of the best known ones")
    parser.add_argument("--llama-adapters", metavar="TYPE", help="in place of the best known type, such as f16")
    parser.add_argument("--only", nargs="+", choices=names, metavar="PART", help=", ".join(names))
    parser.add_argument("--out", type=Path, default=Path("engine-results.json"))
    options = parser.parse_args()
    needs = {"llama": "--llama-server"} if not options.llama_server else {}
    needs |= {"visits": "--visits"} if not options.visits else {}
    missing = {name: option for name in names for word, option in needs.items() if word in name}
    parts = options.only or [name for name in names if name not in missing]
    if not options.data.is_file():
        parser.error(f"{options.data} is not a file")
    for name in missing.keys() & parts:
        parser.error(f"{name} needs {missing[name]}")

    results = json.loads(options.out.read_text()) if options.out.is_file() else {}
    workload = Workload(options.model, options.data, options.folder.resolve(), results.setdefault(options.model, {}))
    workload.write_adapters()
    for name in parts:
        if name in PARTS:
            workload.results[name] = PARTS[name](workload)
        elif name == "adapters":
            visits.activated(workload)
        elif name == "visits":
            workload.results[name] = visits.workup(workload, options.visits)
        else:
            scenario = name.removeprefix("llama-")
            kind, flags = speed.LLAMA_SETTINGS[scenario]
            chosen = options.llama_adapters or kind, options.llama_options or flags
            if scenario == "visits":
                workload.results[name] = visits.llama(workload, options.visits, options.llama_server, *chosen)
            else:
                workload.results[name] = speed.llama(workload, options.llama_server, scenario, *chosen)
        print(name, json.dumps(workload.results.get(name, str(workload.folder))), flush=True)
        options.out.write_text(json.dumps(results, indent=1) + "\n")


main()
