"""Formats each field's scores, mistakes and review threshold."""

from itertools import islice

from workup.cli.terminal import format_table
from workup.errors import pluralize
from workup.evaluation.metrics.fields import FieldScore, reported_ks

_ITEMS_SHOWN, _WIDTH = 5, 60
_WHOLE_OUTPUT = "(output)"


def field_lines(fields: dict[str, FieldScore]) -> list[str]:
    """Empty if each row has a single value, since that value's scores are the row's."""
    if len(fields) < 2 and all(each.f1 is None for each in fields.values()):
        return []
    rows = [["Field", "Rows", "Accuracy", "Precision", "Recall", "F1", ""]]
    for place, each in fields.items():
        figures = (
            "" if value is None else f"{value:.3f}" for value in (each.accuracy, each.precision, each.recall, each.f1)
        )
        top_k = each.top_k or []
        ranked = ", ".join(f"top-{k} {top_k[k - 1]:.3f}" for k in reported_ks(len(top_k)))
        rows.append([place or _WHOLE_OUTPUT, f"{each.rows:,}", *figures, ranked])
    return ["A row is right only if each of these fields is.", format_table(rows), *item_lines(fields)]


def item_lines(fields: dict[str, FieldScore]) -> list[str]:
    return [
        f"{what} {place or _WHOLE_OUTPUT}: {_commonest(items)}"
        for place, each in fields.items()
        for what, items in {"Omitted from": each.omitted, "Invented in": each.invented}.items()
        if items
    ]


def threshold_lines(fields: dict[str, FieldScore]) -> list[str]:
    found = {place or _WHOLE_OUTPUT: each.threshold for place, each in fields.items() if each.threshold}
    if not found:
        return []
    rows, first = [["Field", "below", "Held", "Wrong if not held", "95% interval"]], next(iter(found.values()))
    for place, each in found.items():
        if each.below is None or each.interval is None:
            rows.append([place, "none is enough", "100.0%", "", ""])
        else:
            interval = "{:.1%} to {:.1%}".format(*each.interval)
            rows.append([place, f"{each.below or 'not needed'}", f"{each.held:.1%}", f"{each.error:.1%}", interval])
    lead = f"The `review.below` that keeps each field's errors under {100 * first.max_error:g}%:"
    needed = f"To show that rate, at least {pluralize(first.cases_needed, 'row')} must pass with no error."
    return [lead, format_table(rows), *[needed] * any(each.below is None for each in found.values())]


def _commonest(items: dict[str, int]) -> str:
    def short(text: str) -> str:
        return " ".join(text[:_WIDTH].split()) + "…" * (len(text) > _WIDTH)

    shown = "; ".join(f"{short(text)} ({count:,})" for text, count in islice(items.items(), _ITEMS_SHOWN))
    return shown + "; and others" * (len(items) > _ITEMS_SHOWN)
