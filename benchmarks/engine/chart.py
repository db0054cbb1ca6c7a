"""Draws the side-by-side times: python -m benchmarks.engine.chart RESULTS.json CHART.svg"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, rcParams

SCENARIOS = {"one": "four jobs, one at a time", "sixteen": "16 jobs over four adapters"}


def draw(results: dict, chart: Path) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "workup", "font.size": 10})
    figure, grid = pyplot.subplots(len(results), 2, figsize=(10, 1.5 * len(results)), squeeze=False, layout="tight")
    for row, (model, parts) in zip(grid, results.items(), strict=True):
        for axes, (scenario, title) in zip(row, SCENARIOS.items(), strict=True):
            sides = {
                "llama.cpp": parts[f"llama-{scenario}"],
                "Workup": parts["workup"][scenario],
            }
            seconds = [system["seconds"] for system in sides.values()]
            bars = axes.barh(list(sides), seconds, color=["#7d8793", "#1f6fb2"])
            labels = [f"{system['seconds']:.1f} s, {sum(system['tokens']):,} tokens" for system in sides.values()]
            axes.bar_label(bars, labels, padding=4)
            axes.set_title(f"{model.rpartition('/')[2].removesuffix('-Instruct')}: {title}", loc="left", fontsize=10)
            axes.set(xlim=(0, 1.65 * max(seconds)), xticks=[])
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(chart, metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
