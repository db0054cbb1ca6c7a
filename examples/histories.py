"""More histories for the first stage to train on: real dialogue, cases with random symptoms added, and short notes."""

import csv
import json
import random
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agentclinic import QUESTIONS, Case, History, capitalised, read_labels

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
_OPENINGS = [
    "The patient reports {}.",
    "The patient presents with a 3-week history of {}.",
    "The patient has been experiencing {} for 2 days.",
    "She complains of worsening {}.",
    "He describes recent onset of {}.",
]
_ADDITIONS = ["Reports {}.", "She also mentions {}.", "Additionally, he has noticed {}.", "Experiences {}."]
_DENIALS = ["Denies {}.", "The patient denies any {}.", "No {}.", "Denies recent {}.", "No reports of {}."]
_OTHER_SYMPTOMS, _REVIEW, _PAST = (
    QUESTIONS[key] for key in ("Other_Symptoms", "Review_of_Systems", "Past_Medical_History")
)


def visits(path: Path) -> Iterator[Case]:
    """The openings of ACI-Bench's visits, as they were transcribed."""
    with path.open(encoding="utf-8", newline="") as file:
        dialogues = {row["encounter_id"]: row["dialogue"] for row in csv.DictReader(file)}
    for (name, turns, patient, complaint, past), findings in read_labels(_VISITS):
        opening = "\n".join(dialogues[name].splitlines()[: int(turns)])
        yield as_case(History([("", opening)], patient, complaint, past, findings), "prose")


def varied(cases: list[Case], count: int, seed: int = 0) -> Iterator[Case]:
    """In the data fever is nearly always denied. Here only the sentence tells whether a symptom is present."""
    chance = random.Random(seed)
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
        yield as_case(history, form, case.line)


def short_notes(cases: list[Case], count: int) -> Iterator[Case]:
    """Notes that are little more than lists of symptoms. They teach where each list ends, and to name a symptom once.

    A full case teaches that with only a few of its many tokens.
    """
    chance = random.Random(0)
    labels = [(words, status) for case in cases for words, status in case.history.findings.items()]
    given, denied = ([words for words, status in labels if status == each] for each in ("present", "absent"))
    pasts = [case.history.past for case in cases if len(case.history.past) < 60]
    asides = [sentence for case in cases for sentence in _sentences_without_symptoms(case.history)]
    for _ in range(count):
        patient, past, aside = chance.choice(cases).history.patient, chance.choice(pasts), chance.choice(asides)
        said, drawn = f"{patient} {past} {aside}".lower(), {"present": [], "absent": []}
        for status, usual, unusual in ("present", given, denied), ("absent", denied, given):
            wanted = chance.randint(1 if status == "present" else 0, 7)
            while len(drawn[status]) < wanted:
                words = chance.choice(usual if chance.random() < 0.85 else unusual)
                if words.lower() not in said:
                    drawn[status].append(words)
                    said += f" {words.lower()}"
        present, absent = drawn.values()
        told = [("", f"{patient}."), *_short_story(present, absent, aside, chance), (_PAST, f"{past}.")]
        findings = {words: status for status, each in drawn.items() for words in each}
        history = History(told, patient, capitalised(present[0]), past, findings)
        yield as_case(history, chance.choice(["note", "prose"]))


def _short_story(present: list[str], absent: list[str], aside: str, chance: random.Random) -> list[tuple[str, str]]:
    """As in the data, some symptoms come in sentences, some in a list, and a few are mentioned twice."""
    in_story, denied_early = chance.randint(1, min(3, len(present))), chance.choice([0, 0, 1, 2])
    story = [chance.choice(_OPENINGS).format(_listed(present[:in_story], "and")), *[aside] * chance.randint(0, 1)]
    if early := absent[:denied_early]:
        story.append(chance.choice(_DENIALS).format(_listed(early, "or")))
    others, review = present[in_story:], []
    if late := absent[denied_early:]:
        again = early[: chance.randint(0, 1)]
        review.append(chance.choice(_DENIALS).format(_listed(late[:1] + again + late[1:], "or")))
    if others and chance.random() < 0.35:
        moved, others = others[-2:], others[:-2]
        review.insert(chance.randint(0, 1), chance.choice(_ADDITIONS).format(_listed(moved, "and")))
    listed = "; ".join(map(capitalised, others))
    told = [("", " ".join(story)), (_OTHER_SYMPTOMS, listed and f"{listed}."), (_REVIEW, " ".join(review))]
    return [(question, text) for question, text in told if text]


def _sentences_without_symptoms(history: History) -> list[str]:
    unwanted = "|".join([r"\b(no|not|denies|without|pain|symptoms?)\b", *map(re.escape, history.findings)])
    sentences = re.split(r"(?<=\.) (?=[A-Z])", history.told[1][1])[1:]
    return [each for each in sentences if len(each) < 100 and not re.search(unwanted, each, re.I)]


def _listed(items: list[str], conjunction: str) -> str:
    *first, last = items
    return f"{', '.join(first)}{',' * (len(first) > 1)} {conjunction} {last}" if first else last


def _telling(symptoms: list[str], status: str, form: str, chance: random.Random) -> tuple[str, str]:
    *first, last = symptoms
    listed = f"{', '.join(first)} {'and' if status == 'present' else 'or'} {last}" if first else last
    if form == "interview" and chance.random() < 0.6:
        return chance.choice(_QUESTIONS).format(listed), chance.choice(_ANSWERS[status])
    return "Is there more?", chance.choice(_SENTENCES[status]).format(listed)


def as_case(history: History, form: str, line: int = 0) -> Case:
    target = json.dumps(history.target(form), ensure_ascii=False)
    return Case(line, "", {"case": history.case(form)}, {"hpi": target}, {}, history)
