"""Formats the summary of a comparison, with its first few changes."""

from itertools import islice

from workup.cli.reports.fields import item_lines
from workup.cli.terminal import format_table
from workup.errors import pluralize
from workup.evaluation.compare.output import CHANGES_FILE, Pairs, case_name, changes_in
from workup.evaluation.compare.scores import Score
from workup.evaluation.compare.summary import ComparisonSummary, ReleaseTotals, StageChanges

_CASES_SHOWN, _CHANGES_SHOWN, _FIELDS_SHOWN, _WIDTH = 3, 4, 5, 100
_TOTALS = {
    "failed": "Cases that failed",
    "cut": "With a value cut",
    "cut_short": "Out of tokens",
    "prompt_tokens": "Tokens in",
    "generated_tokens": "Tokens out",
}


def format_comparison(figures: ComparisonSummary, pairs: Pairs) -> str:
    a, b = figures.a, figures.b
    lead = f"From {a.release} to {b.release}, {figures.changed:,} of {pluralize(figures.compared, 'case')} changed."
    if figures.left_out:
        lead += f" {pluralize(figures.left_out, 'other case')} could not be compared."
    parts = [lead, _stages(figures), _totals(a, b), _scores(figures)]
    parts += ["\n".join(f"{side.release}: {line}" for side in (a, b) for line in item_lines(side.fields))]
    parts += [*_examples(figures, pairs), *figures.notices]
    if figures.worse:
        parts.append(" ".join([f"{b.release} is worse than {a.release}.", *figures.worse]))
    parts.append(f"Every change is in {pairs.path.with_name(CHANGES_FILE)}, and every output in {pairs.path}.")
    return "\n\n".join(filter(None, parts if figures.compared else [lead]))


def _stages(figures: ComparisonSummary) -> str:
    def fields(stage: StageChanges) -> str:
        if stage.only_in:
            return f"only in {getattr(figures, stage.only_in).release}"
        most = [f"{name or 'the whole output'} ({count:,})" for name, count in stage.fields.most_common(_FIELDS_SHOWN)]
        return ", ".join(most) + (
            f", and {len(stage.fields) - _FIELDS_SHOWN:,} more" if len(stage.fields) > _FIELDS_SHOWN else ""
        )

    rows = [[name, f"{stage.changed:,}", fields(stage)] for name, stage in figures.stages.items()]
    return format_table([["Stage", "Changed", "Fields"], *rows])


def _totals(a: ReleaseTotals, b: ReleaseTotals) -> str:
    rows = [[label, *(f"{getattr(side, name):,}" for side in (a, b))] for name, label in _TOTALS.items()]
    rows[1:1] = [[f"  {code}", f"{a.failures[code]:,}", f"{b.failures[code]:,}"] for code in a.failures | b.failures]
    return format_table([["", a.release, b.release], *rows, ["Seconds", f"{a.seconds:,.1f}", f"{b.seconds:,.1f}"]])


def _scores(figures: ComparisonSummary) -> str:
    def row(name: str, score: Score) -> list[str]:
        interval = "{:+.3f} to {:+.3f}".format(*score.interval) if score.interval else "none"
        counts = (f"{count:,}" for count in (score.b_better, score.b_worse, score.cases))
        return [name, f"{score.a:.3f}", f"{score.b:.3f}", f"{score.difference:+.3f}", interval, *counts]

    header = ["Score", figures.a.release, figures.b.release, "Difference", "95% interval", "Better", "Worse", "Cases"]
    return format_table([header, *(row(*each) for each in figures.all_scores.items())]) if figures.scores else ""


def _examples(figures: ComparisonSummary, pairs: Pairs) -> list[str]:
    found = []
    for pair in islice((pair for pair in pairs if pair["verdict"] == "changed"), _CASES_SHOWN):
        lines, changes = [f"In {case_name(pair)}:"], list(changes_in(pair))
        for change in changes[:_CHANGES_SHOWN]:
            start = _excerpt_start(change["a"], change["b"])
            lines += [f"  {change['stage']} {change['pointer']}".rstrip()]
            lines += [f"    {sign} {_excerpt(change[side], start)}" for sign, side in ("-a", "+b")]
        if len(changes) > _CHANGES_SHOWN:
            lines.append(f"  and {pluralize(len(changes) - _CHANGES_SHOWN, 'more change')}")
        found.append("\n".join(lines))
    return found + (
        [f"And {pluralize(figures.changed - _CASES_SHOWN, 'more case')}."] if figures.changed > _CASES_SHOWN else []
    )


def _excerpt_start(a: str, b: str) -> int:
    """Where to start the excerpts of two long texts, so that their first difference is visible."""
    same = next((place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    return 0 if same < _WIDTH // 2 else same - _WIDTH // 4


def _excerpt(text: str, start: int) -> str:
    shown = ("…" if start else "") + text[start : start + _WIDTH] + ("…" if len(text) > start + _WIDTH else "")
    return shown.replace("\n", "\\n").replace("\t", "\\t")
