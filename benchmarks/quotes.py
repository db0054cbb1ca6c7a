"""How the time and memory of indexing quotes grow with the source, under a cap on memory. It needs no model."""

import argparse
import json
import random
import resource
import time
import tracemalloc

from workup.schemas.grounding_constraints import GroundingConstraints
from workup.schemas.marks import Marks
from workup.types import QuoteSource, limits

_FIELDS = {f"f{at}": {"x-quote": ("words", "sentence")[at % 2], "maxLength": 1000 - at} for at in range(40)}
_NOTE = (
    "No fever. He denies abd. pain, nausea or cough. Takes 2.5 mg daily.\nPulse: 80\nDenies:\n1. Rash\n2. Dyspnea\n\n"
)
# What each source is drawn from.
_PARTS = {
    "latin": [f"{word} " for word in _NOTE.split(" ")],
    "chinese": [*map(chr, range(0x4E00, 0x5600)), *"\uff0c\u3002" * 60],
    "flags": ["🇫🇷", "🇩🇪"],
    "repeated": ["a. "],
}


def _index(text: str) -> None:
    """Builds the index, and counts what each field may take."""
    grounds = GroundingConstraints(Marks({"properties": _FIELDS}), [QuoteSource(name="case", text=text)], {})
    for mark in grounds.marks.all:
        grounds.values(mark).count_beginning(b"")


def _measure(text: str) -> dict[str, float]:
    seconds = []
    for _ in range(3):
        began = time.process_time()
        _index(text)
        seconds.append(time.process_time() - began)
    tracemalloc.start()
    _index(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"characters": len(text), "seconds": round(min(seconds), 3), "peak_mb": round(peak / 1e6, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quotes", description=__doc__)
    parser.add_argument("--cap-mb", type=int, default=400, help="for the whole process's data")
    cap = parser.parse_args().cap_mb << 20
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for name, parts in _PARTS.items():
        text = "".join(random.Random(0).choices(parts, k=limits.QUOTE_SOURCES))[: limits.QUOTE_SOURCES]
        print(name, json.dumps([_measure(text[: len(text) // 10]), _measure(text)]), flush=True)


if __name__ == "__main__":
    main()
