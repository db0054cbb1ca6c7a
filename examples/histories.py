"""More histories for the first stage to train on: real dialogue, and cases with symptoms added or denied at random."""

import csv
import json
import random
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agentclinic import Case, History, read_labels

_VISITS = Path(__file__).with_name("visits.txt")
_SENTENCES = {
    "present": ["Reports {}.", "Also has {}.", "Positive for {}.", "There has been {}.", "I have had {}."],
    "absent": ["Denies {}.", "No {}.", "Negative for {}.", "There has been no {}.", "I have not had any {}."],
}
_QUESTIONS = ["Any {}?", "Have you had {}?", "What about {}?"]
_ANSWERS = {
    "present": ["Yes.", "Yes, since Monday.", "A little.", "I have."],
    "absent": ["No.", "Not at all.", "None."],
}


def visits(path: Path) -> Iterator[Case]:
    """The openings of ACI-Bench's visits, as they were transcribed."""
    with path.open(encoding="utf-8", newline="") as file:
        dialogues = {row["encounter_id"]: row["dialogue"] for row in csv.DictReader(file)}
    for (name, turns, patient, complaint, past), findings in read_labels(_VISITS):
        opening = "\n".join(dialogues[name].splitlines()[: int(turns)])
        yield _as_case(History([("", opening)], patient, complaint, past, findings), "prose")


def varied(cases: list[Case], count: int) -> Iterator[Case]:
    """In the data fever is nearly always denied. Here only the sentence tells whether a symptom is present."""
    chance = random.Random(0)
    symptoms = sorted({words for case in cases for words in case.history.findings if len(words.split()) <= 2})
    common = [words for case in cases for words, status in case.history.findings.items() if status == "absent"]
    for case in chance.sample(cases * (count // len(cases) + 1), count):
        form = chance.choice(["note", "prose", "interview"])
        history = replace(case.history, told=list(case.history.told), findings=dict(case.history.findings))
        for status in chance.sample(["present", "absent", "present", "absent"], 2):
            said = str(history.told).lower()
            drawn = dict.fromkeys(chance.sample(symptoms, 3) + chance.sample(common, 3))
            fresh = [words for words in drawn if not re.search("|".join(map(re.escape, words.lower().split())), said)]
            added = chance.sample(fresh, min(len(fresh), chance.randint(1, 3)))
            if added:
                history.told.insert(chance.randint(2, len(history.told)), _telling(added, status, form, chance))
                history.findings |= dict.fromkeys(added, status)
        yield _as_case(history, form, case.line)


def _telling(symptoms: list[str], status: str, form: str, chance: random.Random) -> tuple[str, str]:
    *first, last = symptoms
    listed = f"{', '.join(first)} {'and' if status == 'present' else 'or'} {last}" if first else last
    if form == "interview" and chance.random() < 0.6:
        return chance.choice(_QUESTIONS).format(listed), chance.choice(_ANSWERS[status])
    return "Is there more?", chance.choice(_SENTENCES[status]).format(listed)


def _as_case(history: History, form: str, line: int = 0) -> Case:
    target = json.dumps(history.target(form), ensure_ascii=False)
    return Case(line, "", {"case": history.case(form)}, {"hpi": target}, {}, history)
