"""Scripted patients, who give `ask` and `hpi` interviews to train on, and answer the model in the evaluation.

In their sentences, a symptom that is present stands in [brackets], and one that is denied in {braces}.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agentclinic import History, capitalised

_COMPLAINTS = Path(__file__).with_name("complaints.txt")
_MARKED = re.compile(r"\[(.+?)\]|\{(.+?)\}")

# The interviewer asks the first of these that the patient has not covered.
_QUESTIONS = {
    "onset": "When did the COMPLAINT start?",
    "other symptoms": "What other symptoms have you noticed?",
    "one symptom": "Have you had any SYMPTOM?",
    "age": "How old are you?",
    "illnesses": "What illnesses have you had in the past?",
    "medicines": "What medicines do you take?",
    "allergies": "Do you have any allergies?",
    "smoking": "Do you smoke?",
    "alcohol": "Do you drink alcohol?",
}
# How a patient recognises a question, however it is worded. The first match counts.
_TOPICS = {
    "onset": r"^when|how long",
    "other symptoms": r"other symptoms|anything else",
    "age": r"how old|\bage\b",
    "illnesses": r"illness|in the past|conditions",
    "medicines": r"medic(ine|ation)",
    "allergies": r"allerg",
    "smoking": r"smok",
    "alcohol": r"alcohol",
    "one symptom": r"^(?:have you had|do you have) (?:any|an?) (.+)\?",
}
_DETAILS = {
    "onset": ["two days", "a week", "three weeks", "a month", "five days", "a few hours", "six months", "ten days"],
    "illnesses": ["diabetes", "asthma", "high blood pressure", "gout", "eczema", "depression", "kidney stones", "COPD"],
    "medicines": ["metformin", "an inhaler", "aspirin", "ibuprofen", "ramipril", "insulin", "warfarin", "sertraline"],
    "allergies": ["penicillin", "nuts", "latex"],
    "smoking": ["ten", "five", "twenty"],
    "alcohol": ["wine", "beer"],
}
# In each list of wordings below, the last is left out of training, for the evaluation.
_STATEMENTS = {
    "onset": ["It started X ago.", "I have had it for X.", "It has been like this for X.", "This began about X ago."],
    "age": ["I am X years old.", "I'm X.", "I am a X-year-old SEX.", "I'm a SEX of X.", "I just turned X."],
    "illnesses": ["I have X.", "I have a history of X.", "I was treated for X.", "I was diagnosed with X years ago."],
    "medicines": ["I take X.", "I am on X.", "I use X every day.", "My doctor has me on X."],
    "allergies": ["I am allergic to X.", "I react to X."],
    "smoking": ["I smoke X a day.", "I get through X cigarettes a day."],
    "alcohol": ["I drink X at weekends.", "A glass of X now and then."],
}
_SHORT_ANSWERS = {
    "onset": ["X ago.", "About X ago.", "Yesterday.", "On Monday.", "Last night.", "X ago, I think."],
    "age": ["X.", "X years old.", "X, doctor."],
    "illnesses": ["X.", "Just X.", "Only X."],
    "medicines": ["X.", "Just X.", "Only X."],
}
_NOTHING = ["None.", "Nothing.", "No.", "None that I know of.", "Nothing at all."]
_YES = ["Yes.", "Yes, a little.", "I have.", "Yes, since yesterday.", "A bit.", "Sometimes.", "Yes, quite a lot."]
_NO = ["No.", "Not at all.", "None.", "No, I haven't.", "I don't think so.", "Not really.", "No, nothing like that."]
_OTHER_SYMPTOMS = [
    "[A].",
    "Some [A].",
    "[A] and [B].",
    "I also have [A].",
    "I have had [A], [B] and some [C].",
    "[A], but no {B}.",
    "I have some [A]. No {B} or {C}.",
    "No {A}, just [B].",
    "I haven't had any {A}.",
    "[A] and [B]. I don't have {C}.",
    "I've noticed [A], but I have not had {B}.",
]


@dataclass
class Complaint:
    opening: str
    name: str
    # The symptoms to ask about.
    related: list[str]


class Patient:
    """Answers questions, and keeps the history that the answers add up to."""

    def __init__(self, complaint: Complaint, symptoms: list[str], chance: random.Random, new_wordings: bool) -> None:
        self._complaint, self._symptoms, self._chance, self._new_wordings = complaint, symptoms, chance, new_wordings
        self._covered: set[str] = set()
        self._volunteered = 0
        self.history = History([], "Not stated", capitalised(complaint.name), "Not stated", {})
        self.opening = self._say("", complaint.opening, volunteer=0.45)

    def next_question(self) -> str:
        """The one that `ask` is trained to put."""
        symptom = next((each for each in self._complaint.related if not self._has_mentioned(each)), "")
        topic = next(each for each in _QUESTIONS if each not in self._covered and (symptom or each != "one symptom"))
        return _QUESTIONS[topic].replace("COMPLAINT", self._complaint.name).replace("SYMPTOM", symptom)

    def has_answered(self, question: str) -> bool:
        topic, symptom = topic_of(question)
        return self._has_mentioned(symptom) if symptom else topic in self._covered

    def answer(self, question: str) -> str:
        topic, symptom = topic_of(question)
        if topic is None or self.has_answered(question):
            return self._say(question, "I have told you that." if topic else "I am not sure.", volunteer=0)
        self._covered.add(topic)
        if symptom:
            status = self.history.findings[symptom] = self._chance.choice(["present", "absent"])
            text = self._wording(_YES if status == "present" else _NO)
        elif topic not in ("onset", "age") and self._chance.random() < 0.2:
            text = self._wording(_NOTHING)
            self.history.past = "None" if topic == "illnesses" else self.history.past
        elif topic == "other symptoms":
            text = self._other_symptoms()
        else:
            is_short = topic in _SHORT_ANSWERS and self._chance.random() < 0.6
            text = self._detail(topic, _SHORT_ANSWERS if is_short else _STATEMENTS)
        return self._say(question, text, volunteer=0.15)

    def _say(self, question: str, text: str, volunteer: float) -> str:
        """`volunteer` is the chance of adding something that was not asked. A patient does so twice at most."""
        while self._volunteered < 2 and self._chance.random() < volunteer:
            topics = [each for each in ("onset", "age", "illnesses", "medicines") if each not in self._covered]
            if not topics:
                break
            self._covered.add(topic := self._chance.choice(topics))
            self._volunteered += 1
            text += " " + self._detail(topic, _STATEMENTS)
        for present, absent in _MARKED.findall(text):
            self.history.findings[present or absent] = "present" if present else "absent"
        text = capitalised(_MARKED.sub(lambda found: found[1] or found[2], text))
        self.history.told.append((question, text))
        return text

    def _detail(self, topic: str, wordings: dict[str, list[str]]) -> str:
        text, sex = self._wording(wordings[topic]), self._chance.choice(["man", "woman"])
        detail = str(self._chance.randint(18, 89)) if topic == "age" else self._chance.choice(_DETAILS[topic])
        if topic == "age":
            self.history.patient = f"{detail}-year-old {sex}" if "SEX" in text else f"{detail}-year-old"
        elif topic == "illnesses":
            self.history.past = capitalised(detail)
        return text.replace("SEX", sex).replace("X", detail)

    def _other_symptoms(self) -> str:
        drawn = dict.fromkeys([*self._complaint.related[:2], *self._chance.sample(self._symptoms, 5)])
        fresh = self._chance.sample([each for each in drawn if not self._has_mentioned(each)], 3)
        return re.sub(r"(?<=[\[{])[ABC]", lambda found: fresh["ABC".index(found[0])], self._wording(_OTHER_SYMPTOMS))

    def _has_mentioned(self, symptom: str) -> bool:
        return any(symptom.lower() in each.lower() for each in (self._complaint.name, *self.history.findings))

    def _wording(self, wordings: list[str]) -> str:
        is_new = self._new_wordings and self._chance.random() < 0.5
        return wordings[-1] if is_new else self._chance.choice(wordings[:-1])


def patients(count: int, seed: int, for_evaluation: bool = False) -> Iterator[Patient]:
    """Those for the evaluation have complaints that training leaves out, as are half of their wordings."""
    lines = [line for line in _COMPLAINTS.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    rows = [line.split(" | ") for place, line in enumerate(lines, 1) if (place % 4 == 0) == for_evaluation]
    complaints = [Complaint(opening, name, related.split("; ")) for opening, name, related in rows]
    symptoms = sorted({symptom for each in complaints for symptom in each.related})
    for number in range(count):
        yield Patient(complaints[number % len(complaints)], symptoms, random.Random(f"{seed} {number}"), for_evaluation)


def topic_of(question: str) -> tuple[str | None, str]:
    """Also gives the symptom, if the question asks about one."""
    for topic, pattern in _TOPICS.items():
        if found := re.search(pattern, question, re.I):
            return topic, found[1] if topic == "one symptom" else ""
    return None, ""
