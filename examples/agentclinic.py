"""Turns AgentClinic's cases into work-ups, with a target for each example stage.

The data has a history, examination findings, tests and one diagnosis. It has no differential and no plan, so those
targets are made by the templates below. The findings come from findings.txt. No input names the case's diagnosis.
"""

import json
import math
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workup.stages import StageConfig, StageContext, resolve_generation
from workup.types import Generation, JobRequest, WorkupRequest

_DEVELOPMENT_CASES = 30
# The test set, by line. These cases are not trained on, and are kept unread until the adapters are final. They were
# drawn at random from the labelled cases that share neither their diagnosis nor much of their wording with another.
_TEST_LINES = (
    24, 26, 27, 36, 41, 42, 45, 50, 61, 64, 68, 71, 73, 91, 92,
    94, 103, 104, 118, 119, 120, 127, 129, 131, 138, 154, 158, 162, 166, 190,
)  # fmt: skip

QUESTIONS = {
    "Demographics": "Who is the patient?",
    "History": "What brings you in?",
    "Other_Symptoms": "Have you noticed anything else?",
    "Review_of_Systems": "And how are you otherwise?",
    "Past_Medical_History": "Any past illnesses or medicines?",
}
_BROAD_CAUSES = {"fever|cough|diarrh|discharge": "An infectious cause", "weight loss|mass|lesion": "A malignant cause"}
_FINDINGS = Path(__file__).with_name("findings.txt")
_NORMAL = re.compile(r"\b(no|not|normal|unremarkable|intact|clear|negative|regular|without|soft|none|alert)\b", re.I)
# Keys that stand for no examination or test of their own.
_FILLER = re.compile(r"findings?|results?|comments?|notes?|other.*|interpretation|description|details?", re.I)
_GROUP = re.compile(r"imaging.*|(blood|lab\w*|special|other|additional) (tests?|work|studies|results|findings)", re.I)


@dataclass
class History:
    """What a patient has told, and what the first stage should make of it."""

    # Questions, each with its answer.
    told: list[tuple[str, str]]
    patient: str
    complaint: str
    past: str
    # Words of the text, each with `present` or `absent`.
    findings: dict[str, str]

    def case(self, form: str) -> str | list[dict[str, str]]:
        """As a `note` with headings, as `prose`, or as an `interview`."""
        if form == "interview":
            turns = [zip(("assistant", "user"), pair, strict=True) for pair in self.told]
            return [{"role": role, "content": text} for pair in turns for role, text in pair if text]
        if form == "prose":
            return " ".join(text for _, text in self.told)
        headings = {question: f"{_label(key)}: " for key, question in list(QUESTIONS.items())[2:]}
        return "\n".join(headings.get(question, "") + text for question, text in self.told)

    def target(self, form: str) -> dict[str, Any]:
        """Findings stand in the order of the text. That teaches the model where to stop."""
        case = self.case(form)
        text = case if isinstance(case, str) else "\n".join(turn["content"] for turn in case)
        places = sorted((found.start(), found[0], status) for found, status in self._found(text))
        findings = [{"quote": quote, "status": status} for _, quote, status in places]
        present = [each["quote"] for each in findings if each["status"] == "present"]
        return {
            "patient": self.patient,
            "chief_complaint": self.complaint,
            "findings": findings,
            "symptoms": list(map(capitalised, present)),
            "past_history": self.past,
        }

    def _found(self, text: str) -> Iterator[tuple[re.Match[str], str]]:
        for words, status in self.findings.items():
            if not (found := re.search(rf"(?<![\w-]){re.escape(words)}(?![\w-])", text, re.I)):
                raise ValueError(f"{words!r} is labelled, but is not in: {text}")
            yield found, status


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def read_labels(path: Path) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Each line's leading cells, and its findings."""
    for line in path.read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            *cells, present, absent = (cell.strip() for cell in line.split("|"))
            lists = {"present": present, "absent": absent}
            yield cells, {words: status for status, text in lists.items() for words in text.split("; ") if words}


@dataclass
class Case:
    line: int
    diagnosis: str
    # The body of POST /v1/workups.
    request: dict[str, Any]
    targets: dict[str, str]
    # What each stage is shown of the earlier ones.
    shown: dict[str, str]
    history: History

    def generation(self, stage: str, stage_config: StageConfig) -> Generation:
        """Made by the code that serves requests, so that training and serving see the same prompt."""
        request = WorkupRequest(**self.request)
        earlier = {name: self.shown[name] for name in stage_config.chain[: stage_config.chain.index(stage)]}
        return resolve_generation(
            JobRequest(stage=stage), stage_config, StageContext(request.case, earlier, request.inputs), compat=False
        )


def read_cases(path: Path, test_set: bool = False) -> tuple[list[Case], list[Case]]:
    """The training cases, and those of the development set or the test set.

    The data repeats cases, so those two sets have only diagnoses that occur once.
    """
    lines = path.read_text(encoding="utf-8").splitlines()
    records = {number: json.loads(line)["OSCE_Examination"] for number, line in enumerate(lines, 1)}
    diagnoses = {number: record["Correct_Diagnosis"] for number, record in records.items()}
    single = [n for n in records if sum(same_diagnosis(diagnoses[n], other) for other in diagnoses.values()) == 1]
    development = sorted(random.Random(0).sample(single, _DEVELOPMENT_CASES))
    # Of the cases that share a diagnosis, only the first is labelled.
    labels = {int(cells[0]): findings for cells, findings in read_labels(_FINDINGS)}
    training = [number for number in labels if number not in (*development, *_TEST_LINES)]
    vectors = _word_vectors({number: json.dumps(record, ensure_ascii=False) for number, record in records.items()})

    def case(number: int) -> Case:
        own = vectors[number]
        alike = sorted(training, key=lambda other: -sum(own[word] * vectors[other].get(word, 0) for word in own))
        other = next(diagnoses[each] for each in alike if not same_diagnosis(diagnoses[each], diagnoses[number]))
        return _case(number, records[number], other, labels[number])

    return [case(number) for number in training], [
        case(number) for number in (_TEST_LINES if test_set else development)
    ]


def same_diagnosis(one: str, other: str) -> bool:
    return names_diagnosis(one, other) or names_diagnosis(other, one)


def names_diagnosis(text: str, diagnosis: str) -> bool:
    """By its name or by the abbreviation that follows it in brackets."""
    spellings = (" ".join(_words(part)) for part in re.split(r"[()]", diagnosis))
    return any(f" {spelling} " in f" {' '.join(_words(text))} " for spelling in spellings if spelling)


def _case(line: int, record: dict[str, Any], other: str, labels: dict[str, str]) -> Case:
    """`other` is the diagnosis of the most similar training case."""
    diagnosis = record["Correct_Diagnosis"]
    patient = _without(record["Patient_Actor"], diagnosis)
    examination = _without(record["Physical_Examination_Findings"], diagnosis)
    complaint = patient["Symptoms"].get("Primary_Symptom") or "Not stated"
    symptoms = patient["Symptoms"].get("Secondary_Symptoms", [])[:5]
    # A target must not claim what the case does not say.
    told = set(_words(patient.get("History", "")))
    untold = [each for each in (complaint, *symptoms) if len(told & set(_words(each))) <= len(set(_words(each))) / 2]
    parts = {**patient, "Other_Symptoms": untold}
    answers = {key: text for key in QUESTIONS if (text := _flat(parts.get(key, "")))}
    past = _first_sentence(answers.get("Past_Medical_History", "Not stated"))
    asked = [(QUESTIONS[key], text) for key, text in answers.items()]
    history = History(asked, answers["Demographics"].rstrip("."), complaint, past, labels)
    form = ("interview", "note", "prose", "note")[line % 4]
    summary = history.target(form)

    findings = [(path, text) for path, text in _leaves(examination) if path[0] != "Vital_Signs"]
    abnormal = [_first_sentence(text) for _, text in findings if not _NORMAL.search(text) and 15 < len(text) < 160]
    # One case in five comes with no examination.
    inputs = {"ddx": _flat(examination)} if line % 5 else {}
    key_findings = [complaint, *(abnormal if inputs else []), *summary["symptoms"][1:]][:2]
    cause = _broad_cause(summary["symptoms"])

    tests = list(dict.fromkeys(filter(None, (_test_name(path) for path, _ in _leaves(record["Test_Results"])))))[:1]
    targets = {
        "hpi": summary,
        "pe": {"examine": _examinations(examination)},
        "ddx": {"key_findings": key_findings, "differential": [diagnosis, cause]},
        # The closing stage learns to follow the differential that it is shown, which in training lacks the diagnosis.
        "cdf": {
            "working_diagnosis": other,
            "rule_out": [cause],
            "tests": tests,
            "next_step": "Review the diagnosis " + ("when the results are back." if tests else "at a follow-up visit."),
        },
    }
    shown = {**targets, "ddx": {"key_findings": key_findings, "differential": [other, cause]}}
    request = {"case": history.case(form), "inputs": inputs}
    return Case(line, diagnosis, request, _as_text(targets), _as_text(shown), history)


def _broad_cause(symptoms: list[str]) -> str:
    """Ends the differential. A small model that is taught a second diagnosis there learns to repeat the first."""
    text = " ".join(symptoms).lower()
    return next((cause for sign, cause in _BROAD_CAUSES.items() if re.search(sign, text)), "A drug reaction")


def _examinations(examination: dict[str, Any]) -> list[dict[str, Any]]:
    plan = []
    for area, found in list(examination.items())[:3]:
        checks = [_label(key) for key in found if not _FILLER.fullmatch(key)] if isinstance(found, dict) else []
        plan.append({"area": _label(area), "check": checks[:4] or ["Inspection"]})
    return plan


def _test_name(path: tuple[str, ...]) -> str | None:
    names = (_label(key) for key in path)
    return next((name for name in names if not (_FILLER.fullmatch(name) or _GROUP.fullmatch(name))), None)


def _without(value: Any, diagnosis: str) -> Any:
    """Drops every sentence, item and key that names the diagnosis."""
    if isinstance(value, dict):
        kept = {key: _without(each, diagnosis) for key, each in value.items() if not names_diagnosis(key, diagnosis)}
        return {key: each for key, each in kept.items() if each or key == "Symptoms"}
    if isinstance(value, list):
        return list(filter(None, (_without(each, diagnosis) for each in value)))
    return " ".join(each for each in re.split(r"(?<=\.) ", str(value)) if not names_diagnosis(each, diagnosis))


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, (*path, key))
    else:
        yield path, "; ".join(_flat(each).rstrip(".") for each in value) if isinstance(value, list) else str(value)


def _flat(value: Any) -> str:
    """As a clinician would jot it down: each value after its nearest label."""
    notes = []
    for path, text in _leaves(value):
        label = next((_label(key) for key in reversed(path) if not _FILLER.fullmatch(key)), None)
        if text:
            notes.append((f"{label}: " if label else "") + text.rstrip(".") + ".")
    return " ".join(notes)


def _label(key: str) -> str:
    first, *rest = key.split("_")
    return " ".join([first, *(word.lower() if word.istitle() and len(word) > 1 else word for word in rest)])


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\w\w\.) (?=[A-Z])", text)[0].rstrip(".")


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"['\u2019]s\b", "", text.lower()))


def _word_vectors(texts: dict[int, str]) -> dict[int, dict[str, float]]:
    """Rare words weigh more, and each vector has length 1."""
    words = {number: sorted(set(_words(text))) for number, text in texts.items()}
    counts = Counter(word for each in words.values() for word in each)
    vectors = {n: {word: math.log(len(texts) / counts[word]) for word in each} for n, each in words.items()}
    return {n: {word: x / math.hypot(*each.values()) for word, x in each.items()} for n, each in vectors.items()}


def _as_text(outputs: dict[str, Any]) -> dict[str, str]:
    return {stage: json.dumps(output, ensure_ascii=False) for stage, output in outputs.items()}
