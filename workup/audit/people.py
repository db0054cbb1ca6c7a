"""Says who wrote, changed and signed what, from ledger entries."""

from collections import Counter
from typing import Any

Entry = dict[str, Any]


class Tally:
    """Of a whole ledger, by person."""

    def __init__(self) -> None:
        self._amended, self._signed = Counter[str](), Counter[str]()

    def add(self, entry: Entry) -> None:
        if entry.get("amends"):
            self._amended[str(entry.get("amended_by"))] += 1
        elif entry.get("kind") == "signature":
            self._signed[str(entry.get("by"))] += 1

    def sentences(self) -> list[str]:
        names = sorted(self._amended | self._signed)
        return [f"{name}: amendments {self._amended[name]:,}, signatures {self._signed[name]:,}." for name in names]


def story(entries: list[Entry]) -> list[str]:
    """A sentence for each of an evidence file's entries, in the order of events. None if no person had a part."""
    if not any(entry.get("amends") or entry.get("kind") == "signature" for entry in entries):
        return []
    told = (entry for entry in sorted(entries, key=lambda entry: entry["seq"]) if not entry.get("replay_of"))
    return [f"{entry['time']} {_sentence(entry)}" for entry in told if entry.get("status", "succeeded") == "succeeded"]


def _sentence(entry: Entry) -> str:
    if entry["kind"] == "signature":
        seen = ", ".join(f"{each['stage']} ({each['job_id']})" for each in entry["seen"])
        return f"{entry['by']} signed {seen}."
    if entry.get("amends"):
        return f"{entry['amended_by']} amended {entry['stage']} ({entry['amends']}), as {entry['job_id']}."
    return f"The model wrote {entry['stage']} ({entry['job_id']}) for {entry['owner']}."
