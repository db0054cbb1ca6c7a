"""A finished file's figures, for people."""

from pathlib import Path

from workup.cli.batch.summary import Scores, Summary
from workup.cli.terminal import counted, table


def describe(output: Path, summary: Summary) -> str:
    lines = [f"{output}: {counted(summary.rows, 'row')}, {summary.failed:,} failed."]
    if summary.cut_short:
        lines.append(f"{counted(summary.cut_short, 'row')} ran out of tokens. See the column finish_reason.")
    if summary.cut:
        lines.append(f"{counted(summary.cut, 'row')} had a value that a length limit ended. See the column cut.")
    if summary.engines_differ:
        lines.append("Not all rows came from the same engine. See the column engine_sha256.")
    if summary.scores:
        lines += _scores(summary.scores)
    if summary.order and summary.order.compared:
        changed, compared = summary.order.changed, summary.order.compared
        share = f"{changed:,} of {counted(compared, 'row')} ({changed / compared:.1%})"
        lines.append(f"Another order of the labels changed the answer in {share}.")
    elif summary.order:
        lines.append("No prompt listed the labels, so no order was compared. Put {labels} in --instruction.")
    return "\n".join(lines)


def _scores(scores: Scores) -> list[str]:
    figures = {"Accuracy": scores.accuracy, "macro-F1": scores.macro_f1}
    if scores.top_k:
        figures |= {f"top-{k}": scores.top_k[k - 1] for k in (1, 3, 5, len(scores.top_k)) if k <= len(scores.top_k)}
    told = ", ".join(f"{name} {value:.3f}" for name, value in figures.items() if value is not None)
    lines = [f"{told}, over {counted(scores.rows, 'row')}. Failed rows count as wrong."]
    if scores.without_field:
        lines.append(f"{counted(scores.without_field, 'output')} had nothing at --answer-field.")
    if scores.confusion:
        header = ["answer \\ output", *next(iter(scores.confusion.values()))]
        rows = [[answer, *map(str, counts.values())] for answer, counts in scores.confusion.items()]
        lines.append(table([header, *rows]))
    return lines
