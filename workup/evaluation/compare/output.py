"""A comparison's output files. `comparison.jsonl` is written once, and the others are made from it at each report."""

import json
from collections.abc import Iterator
from pathlib import Path

from workup.datasets.records import OutputRow
from workup.datasets.writer import write_output
from workup.errors import SetupError
from workup.evaluation.answers import as_text
from workup.evaluation.compare.pairs import SIDES
from workup.evaluation.compare.summary import ComparisonSummary
from workup.system import write_private

PAIRS_FILE, CHANGES_FILE, SUMMARY_FILE = "comparison.jsonl", "changes.csv", "summary.json"


class Pairs:
    """The lines of `comparison.jsonl`. Each iteration reads the file again."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __iter__(self) -> Iterator[OutputRow]:
        with self.path.open("rb") as file:
            try:
                yield from map(json.loads, file)
            except ValueError:
                raise SetupError(f"{self.path} has been changed. Give --overwrite to start again.") from None


def case_name(pair: OutputRow) -> str:
    return f"line {pair['line']}" if "line" in pair else f"work-up {pair['original']}"


def changes_in(pair: OutputRow) -> Iterator[dict[str, str]]:
    """A pair's changes as text. A difference in success or failure comes first, with no stage."""
    if pair["verdict"] == "changed" and pair["a"]["error"] != pair["b"]["error"]:
        yield {"stage": "", "pointer": "(outcome)", **{side: pair[side]["error"] or "succeeded" for side in SIDES}}
    for change in pair["changes"]:
        values = {side: as_text(change[side]) if side in change else "(absent)" for side in SIDES}
        yield {"stage": change["stage"], "pointer": change["pointer"] or change["field"], **values}


def write_reports(pairs: Pairs, figures: ComparisonSummary) -> None:
    rows = ({"case": case_name(pair), **change} for pair in pairs for change in changes_in(pair))
    write_output(pairs.path.with_name(CHANGES_FILE), ["case", "stage", "pointer", *SIDES], [], rows)
    write_private(pairs.path.with_name(SUMMARY_FILE), figures.model_dump_json(indent=2) + "\n")
