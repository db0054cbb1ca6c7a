"""Describes in plain sentences who wrote, amended, signed and rejected what, from ledger entries."""

from collections import Counter
from typing import Any

Entry = dict[str, Any]
_DECISIONS = {"signature": "signed", "rejection": "rejected"}


class ReviewerTally:
    """Counts each person's amendments, signatures and rejections in a whole ledger."""

    def __init__(self) -> None:
        self._amended, self._signed, self._rejected = Counter[str](), Counter[str](), Counter[str]()
        self._names: dict[str, str] = {}

    def add(self, entry: Entry) -> None:
        if entry.get("amends"):
            self._amended[str(entry.get("amended_by"))] += 1
        elif entry.get("kind") == "signature":
            self._signed[str(entry.get("by"))] += 1
        elif entry.get("kind") == "rejection":
            self._rejected[str(entry.get("by"))] += 1
        elif entry.get("kind") == "person":
            self._names[str(entry.get("owner"))] = _name_and_identity(entry)

    def sentences(self) -> list[str]:
        return [
            f"{self._names.get(name, name)}: amendments {self._amended[name]:,}, signatures {self._signed[name]:,}"
            + (f", rejections {self._rejected[name]:,}." if self._rejected[name] else ".")
            for name in sorted(self._amended | self._signed | self._rejected)
        ]


def describe_entries(entries: list[Entry]) -> list[str]:
    """Returns a sentence for each of an evidence file's entries, in order. It is empty if no person took part."""
    if not any(entry.get("amends") or entry.get("kind") in (*_DECISIONS, "answer") for entry in entries):
        return []
    names = {entry["owner"]: _name_and_identity(entry) for entry in entries if entry["kind"] == "person"}
    told = [
        entry | {role: names[entry[role]] for role in ("owner", "by", "amended_by") if entry.get(role) in names}
        for entry in sorted(entries, key=lambda entry: entry["seq"])
        if entry["kind"] != "person" and not entry.get("replay_of")
    ]
    return [f"{entry['time']} {_sentence(entry)}" for entry in told if entry.get("status", "succeeded") == "succeeded"]


def _name_and_identity(person: Entry) -> str:
    return f"{person.get('name')} ({person.get('owner')})"


def _sentence(entry: Entry) -> str:
    if entry["kind"] in _DECISIONS:
        seen = ", ".join(f"{each['stage']} ({each['job_id']})" for each in entry["seen"])
        return f"{entry['by']} {_DECISIONS[entry['kind']]} {seen}."
    if entry["kind"] == "answer":
        return f"{entry['by']} sent the patient's answer to the model's question {entry['turn']} ({entry['job_id']})."
    if entry.get("amends"):
        return f"{entry['amended_by']} amended {entry['stage']} ({entry['amends']}), as {entry['job_id']}."
    return f"The model wrote {entry['stage']} ({entry['job_id']}) for {entry['owner']}."
