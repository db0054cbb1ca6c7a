"""Runs the benchmark's parts on one model, and adds what they measure to a JSON file."""

import argparse
import json
from pathlib import Path

from workup.stages import EXAMPLE_MODEL

from . import host, limit, promises, speed
from .work import Work

PARTS = {
    "workup": speed.workup,
    "limit": limit.share,
    "generate": speed.generate,
    "runners": speed.runners,
    "gains": speed.gains,
    "rest": speed.rest,
    "host": host.step,
    "same-bytes": promises.same_bytes,
    "accuracy": promises.accuracy,
    "growth": promises.growth,
    "memory": promises.memory,
    "start": promises.start,
}


def main() -> None:
    names = ["adapters", "llama-one", "llama-sixteen", *PARTS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine", description=__doc__)
    parser.add_argument("data", type=Path, help="AgentClinic's agentclinic_medqa_extended.jsonl")
    parser.add_argument("folder", type=Path, help="for the adapters; holds llama.cpp's GGUF files too")
    parser.add_argument("--model", default=EXAMPLE_MODEL)
    parser.add_argument("--llama-server", type=Path, help="a native build; without it, its parts are left out")
    parser.add_argument("--llama-options", help="in place of the best known ones")
    parser.add_argument("--llama-adapters", metavar="TYPE", help="in place of the best known type, such as f16")
    parser.add_argument("--only", nargs="+", choices=names, metavar="PART", help=", ".join(names))
    parser.add_argument("--out", type=Path, default=Path("engine-results.json"))
    options = parser.parse_args()
    parts = options.only or [name for name in names if options.llama_server or not name.startswith("llama")]
    if not options.data.is_file():
        parser.error(f"{options.data} is not a file")
    if any(name.startswith("llama") for name in parts) and not options.llama_server:
        parser.error("llama.cpp's parts need --llama-server")

    results = json.loads(options.out.read_text()) if options.out.is_file() else {}
    work = Work(options.model, options.data, options.folder.resolve(), results.setdefault(options.model, {}))
    work.write_adapters()
    for name in parts:
        if name in PARTS:
            work.results[name] = PARTS[name](work)
        elif name != "adapters":
            scenario = name.removeprefix("llama-")
            kind, flags = speed.LLAMA_SETTINGS[scenario]
            chosen = options.llama_adapters or kind, options.llama_options or flags
            work.results[name] = speed.llama(work, options.llama_server, scenario, *chosen)
        print(name, json.dumps(work.results.get(name, str(work.folder))), flush=True)
        options.out.write_text(json.dumps(results, indent=1) + "\n")


main()
