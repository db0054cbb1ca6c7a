"""A comparison's files. `comparison.jsonl` is written once, and the others are made from it whenever it is reported."""

import json
from collections.abc import Iterator
from pathlib import Path

from workup.datasets.records import OutputRow
from workup.datasets.writer import write_output
from workup.errors import SetupError
from workup.evaluation.answers import text_of
from workup.evaluation.compare.figures import Figures
from workup.evaluation.compare.pairs import SIDES
from workup.system import write_private

PAIRS, CHANGES, SUMMARY = "comparison.jsonl", "changes.csv", "summary.json"


class Pairs:
    """Each pass reads the file again."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __iter__(self) -> Iterator[OutputRow]:
        with self.path.open("rb") as file:
            try:
                yield from map(json.loads, file)
            except ValueError:
                raise SetupError(f"{self.path} has been changed. Give --overwrite to start again.") from None


def name_of(pair: OutputRow) -> str:
    return f"line {pair['line']}" if "line" in pair else f"work-up {pair['original']}"


def changes_in(pair: OutputRow) -> Iterator[dict[str, str]]:
    """As text. A failure comes first, as a change of no stage."""
    if pair["verdict"] == "changed" and pair["a"]["error"] != pair["b"]["error"]:
        yield {"stage": "", "pointer": "(outcome)", **{side: pair[side]["error"] or "succeeded" for side in SIDES}}
    for change in pair["changes"]:
        values = {side: text_of(change[side]) if side in change else "(absent)" for side in SIDES}
        yield {"stage": change["stage"], "pointer": change["pointer"] or change["field"], **values}


def write_reports(pairs: Pairs, figures: Figures) -> None:
    rows = ({"case": name_of(pair), **change} for pair in pairs for change in changes_in(pair))
    write_output(pairs.path.with_name(CHANGES), ["case", "stage", "pointer", *SIDES], [], rows)
    write_private(pairs.path.with_name(SUMMARY), figures.model_dump_json(indent=2) + "\n")
