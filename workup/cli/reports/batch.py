"""Formats the summary of a finished batch file."""

from pathlib import Path

from workup.cli.reports.fields import field_lines, threshold_lines
from workup.cli.terminal import format_table
from workup.errors import pluralize
from workup.evaluation.metrics.fields import reported_ks
from workup.evaluation.metrics.rouge import Rouge
from workup.evaluation.metrics.scores import Scores
from workup.evaluation.metrics.summary import Summary

_AMBIGUITIES = {
    "answers_without_label": "Answers that are none of the labels, and so match none",
    "answers_inferred": "Answers whose label was found in a longer text",
    "outputs_without_label": "Outputs in which no label was found",
    "outputs_inferred": "Outputs whose label was found in a longer text",
    "equal_by_value": "Matches only by value, such as 1.0 and 1",
    "answers_with_separators": "Wrong rows whose answer, such as 1,200 or 1,5, may be a number written another way",
    "answers_like_missing": "Wrong rows whose answer, such as N/A, may mean that there is none",
}


def format_summary(output: Path, summary: Summary) -> str:
    lines = [f"{output}: {pluralize(summary.rows, 'row')}, {summary.failed:,} failed."]
    if summary.release:
        lines.append(f"They ran on the release {summary.release}.")
    if summary.held:
        lines.append(f"Of the failed rows, {summary.held:,} wait for a reviewer. --skip-review would score them.")
    if summary.cut_short:
        lines.append(f"{pluralize(summary.cut_short, 'row')} ran out of tokens. See the column finish_reason.")
    if summary.cut:
        lines.append(f"{pluralize(summary.cut, 'row')} had a value that a length limit ended. See the column cut.")
    if summary.engines_differ:
        lines.append("Not all rows came from the same engine. See the column engine_sha256.")
    lines += [f"The input's column {heading} is {name} there." for heading, name in summary.renamed.items()]
    if summary.long_cells:
        lines.append(
            f"{pluralize(summary.long_cells, 'cell')} could not hold all the text. A second sheet has the rest."
        )
    if summary.scores:
        lines += _scores(summary.scores, summary.rows)
    lines += field_lines(summary.fields)
    if summary.thresholds:
        rows = [
            [f"{each.confidence:g}", f"{each.rows:,}", f"{each.kept:.1%}", f"{each.accuracy:.3f}"]
            for each in summary.thresholds
        ]
        lines.append(format_table([["confidence from", "rows", "kept", "accuracy"], *rows]))
    lines += threshold_lines(summary.fields)
    if summary.rouge:
        lines += _rouge(summary.rouge)
    if summary.order and summary.order.compared:
        changed, compared = summary.order.changed, summary.order.compared
        share = f"{changed:,} of {pluralize(compared, 'row')} ({changed / compared:.1%})"
        lines.append(f"Another order of the labels changed the answer in {share}.")
    elif summary.order:
        lines.append("No prompt listed the labels, so no order was compared. Put {labels} in --instruction.")
    return "\n".join(lines)


def _scores(scores: Scores, of_rows: int) -> list[str]:
    figures = {"Accuracy": scores.accuracy, "macro-F1": scores.macro_f1}
    if scores.top_k:
        figures |= {f"top-{k}": scores.top_k[k - 1] for k in (1, *reported_ks(len(scores.top_k)))}
    text = ", ".join(f"{name} {value:.3f}" for name, value in figures.items() if value is not None)
    lines = [f"{text}, over {pluralize(scores.rows, 'row')}. Failed rows count as wrong."]
    if scores.rows < of_rows:
        lines.append(f"The scores leave out {pluralize(of_rows - scores.rows, 'row')} with no answer.")
    lines += [f"{_AMBIGUITIES[name]}: {count:,}." for name, count in scores.doubts if count]
    if scores.without_field:
        lines.append(f"{pluralize(scores.without_field, 'output')} had nothing at --answer-field.")
    if scores.confusion:
        header = ["answer \\ output", *next(iter(scores.confusion.values()))]
        rows = [[answer, *map(str, counts.values())] for answer, counts in scores.confusion.items()]
        lines.append(format_table([header, *rows]))
    return lines


def _rouge(rouge: Rouge) -> list[str]:
    figures = {"ROUGE-1": rouge.rouge1, "ROUGE-2": rouge.rouge2, "ROUGE-Lsum": rouge.rougeLsum}
    text = ", ".join(f"{name} {100 * value:.2f}" for name, value in figures.items() if value is not None)
    lines = [f"{text} (F1 of 100, unstemmed), over {pluralize(rouge.rows, 'row')}."]
    if rouge.rougeLsum is None:
        lines.append("ROUGE-Lsum has no mean, since a row was too long for it. See the column rougeLsum.")
    return lines
