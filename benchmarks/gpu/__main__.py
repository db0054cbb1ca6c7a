"""Checks and times the Triton back end on random weights of Mistral-7B's shape, and writes each result as it comes."""

import argparse
import importlib
import json
import os
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

# The most valuable parts come first, because the time may run out. Each is a module and its function.
PARTS = {
    "limits": "limits.measure",
    "logits": "checks.logits",
    "jobs": "jobs.decode",
    "prefill": "jobs.prefill",
    "same-bytes": "checks.same_bytes",
    "generate": "baseline.generate",
    "steps": "kernels.steps",
    "schedules": "kernels.schedules",
    "variants": "kernels.variants",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="rehearse on a tiny shape, interpreted if there is no GPU")
    parser.add_argument("--only", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seconds", type=float, default=420, help="start nothing new after this long (420)")
    parser.add_argument("--out", type=Path, default=Path("gpu-results.json"))
    options, began = parser.parse_args(), time.monotonic()
    if not shutil.which("nvidia-smi"):
        if not options.tiny:
            parser.error("this machine has no NVIDIA driver. --tiny rehearses without one")
        os.environ["TRITON_INTERPRET"] = "1"  # Before Triton is imported.
    os.environ["HF_HUB_OFFLINE"] = "1"
    # It runs from a clone in which Workup is not installed.
    sys.path.append(str(Path(__file__).parents[2] / "worker"))
    from .testbed import FULL, TINY, Testbed

    results: dict[str, dict[str, object]] = {}

    def note(part: str, name: str, value: object) -> None:
        results.setdefault(part, {})[name] = value
        options.out.write_text(json.dumps(results, indent=1) + "\n")
        print(f"{time.monotonic() - began:4.0f} s  {part}: {name}: {json.dumps(value)}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        testbed = Testbed(TINY if options.tiny else FULL, Path(folder))
        note("machine", "is", testbed.describe())
        for part in options.only or PARTS:
            module, function = PARTS[part].split(".")
            try:
                found = getattr(importlib.import_module(f"{__package__}.{module}"), function)(testbed)
                while (in_time := time.monotonic() - began < options.seconds) and (result := next(found, None)):
                    note(part, *result)
                if not in_time:
                    note(part, "unfinished", "the time ran out")
            except Exception as error:
                traceback.print_exc()
                note(part, "fault", f"{type(error).__name__}: {error}"[:500])
    return int(any("fault" in part for part in results.values()))


if __name__ == "__main__":
    sys.exit(main())
