"""Evaluates the adapters of a running `workup serve`, on AgentClinic cases and patients that training leaves out."""

import argparse
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jsonschema
from agentclinic import Case, read_cases, same_diagnosis
from patients import Patient, patients, topic_of
from scipy.stats import mannwhitneyu

from workup import Client, Result, WorkupRequest
from workup.stages import StageConfig, load_stage_config
from workup.system import Settings

_INTERVIEWS = 24
_DENIAL = re.compile(r"\b(no|not|denies|without|negative|absent)\b", re.I)


def report_workups(cases: list[Case], stage_config: StageConfig, url: str, stages: list[str] | None) -> None:
    counts, chances = Counter[str](), defaultdict[tuple[str, bool], list[float]](list)
    with Client(url) as client:
        workups = [client.submit(WorkupRequest(**case.request, stages=stages)) for case in cases]
        for case, workup in zip(cases, map(client.wait, workups), strict=True):
            results = {job.stage: job.result for job in workup.jobs if job.result}
            for stage, result in results.items():
                jsonschema.validate(result.json, stage_config.stages[stage].json_schema)
            if failed := next((job for job in workup.jobs if job.status != "succeeded"), None):
                print(f"line {case.line}: {failed.stage} {failed.status}: {failed.error}")
            counts["work-ups that succeeded"] += workup.status == "succeeded"
            counts["cut values"] += sum(len(result.cut or ()) for result in results.values())
            counts["lists with a repeated item"] += sum(repeating_lists(each.json) for each in results.values())
            counts.update(count_findings(case.history.findings, results))
            for kind, is_right, chance in judged(case, results):
                chances[kind, is_right].append(chance)
            differential = results["ddx"].json["differential"] if "ddx" in results else []
            counts["diagnosis in the differential"] += any(is_diagnosis(each, case) for each in differential)
            print(f"line {case.line}, {workup.status}: {case.diagnosis} | {'; '.join(differential)}")
    print(f"Of {len(cases)} cases:", *(f"{count:5} {what}" for what, count in counts.items()), sep="\n")
    for kind in "finding", "first diagnosis":
        right, wrong = chances[kind, True], chances[kind, False]
        print(f"{kind}: {len(right)} right and {len(wrong)} wrong.", end=" ")
        area = mannwhitneyu(right, wrong).statistic / (len(right) * len(wrong)) if right and wrong else None
        print(f"The area under confidence's ROC curve is {area:.2f}." if area is not None else "")


def report_interviews(scripted: list[Patient], url: str) -> None:
    with ThreadPoolExecutor(len(scripted)) as threads:
        counts = sum(threads.map(lambda patient: interview(patient, url), scripted), Counter[str]())
    for patient in scripted:
        print(*(f"{question} {answer}".strip() for question, answer in patient.history.told), sep=" | ")
    print(f"Of {len(scripted)} interviews:", *(f"{count:5} {what}" for what, count in counts.items()), sep="\n")


def interview(patient: Patient, url: str) -> Counter[str]:
    """Counts the model's questions by kind, and what `hpi` makes of the answers. A count of 0 is left out."""
    counts = Counter[str]()

    def answer(question: str) -> str:
        counts["questions"] += 1
        if any(question == earlier for earlier, _ in patient.history.told):
            counts["of them repeated"] += 1
        elif patient.has_answered(question):
            counts["of them new, but already answered"] += 1
        elif topic_of(question)[0] is None:
            counts["of them not understood by the script"] += 1
        return patient.answer(question)

    with Client(url) as client:
        request = WorkupRequest(case=patient.opening, chain="visit", stages=["ask", "hpi"])
        workup = client.interview(client.submit(request), answer)
    counts["work-ups that succeeded"] += workup.status == "succeeded"
    results = {job.stage: job.result for job in workup.jobs if job.result}
    return counts + count_findings(patient.history.findings, results)


def repeating_lists(value: Any) -> int:
    """How many lists in this JSON value have the same item twice."""
    if isinstance(value, dict):
        return sum(map(repeating_lists, value.values()))
    if isinstance(value, list):
        return (len({str(item).lower() for item in value}) < len(value)) + sum(map(repeating_lists, value))
    return 0


def is_diagnosis(guess: str, case: Case) -> bool:
    """By its words, so a synonym counts as wrong."""
    return any(same_diagnosis(guess.replace("-", hyphen), case.diagnosis.replace("-", hyphen)) for hyphen in ("", " "))


def names(text: str, symptom: str) -> bool:
    """If either has all the words of the other, as "knee pain" has those of "pain"."""
    one, other = ({word.rstrip("s") for word in re.findall(r"\w+", each.lower())} for each in (text, symptom))
    return bool(one) and (one <= other or other <= one)


def meant(text: str, labels: dict[str, str]) -> list[str]:
    """The labelled symptoms that the text names. One that it equals rules out the others."""
    same = [symptom for symptom in labels if symptom.lower() == text.lower()]
    return same or [symptom for symptom in labels if names(text, symptom)]


def count_findings(labels: dict[str, str], results: dict[str, Result]) -> Counter[str]:
    history = results["hpi"].json if "hpi" in results else {}
    quoted = {
        status: [each["quote"] for each in history.get("findings", ()) if each["status"] == status]
        for status in ("present", "absent")
    }
    # Every field that can say that the patient has something, unless it holds the denial too.
    claims = [history.get("chief_complaint", ""), *history.get("symptoms", ()), history.get("past_history", "")]
    claims += results["ddx"].json["key_findings"] if "ddx" in results else []
    claims = [*quoted["present"], *(each for each in claims if not _DENIAL.search(each))]

    def found(texts: list[str], status: str) -> int:
        return len({symptom for text in texts for symptom in meant(text, labels) if labels[symptom] == status})

    return Counter(
        {
            "denied symptoms": [*labels.values()].count("absent"),
            "of them given as present, in any field": found(claims, "absent"),
            "of them quoted as absent": found(quoted["absent"], "absent"),
            "present symptoms": [*labels.values()].count("present"),
            "of them quoted as present": found(quoted["present"], "present"),
        }
    )


def judged(case: Case, results: dict[str, Result]) -> Iterator[tuple[str, bool, float]]:
    """Each finding and the first diagnosis, with whether it is right, and the model's confidence."""
    labels = case.history.findings
    if (history := results.get("hpi")) and history.confidence:
        for place, each in enumerate(history.json["findings"]):
            is_right = any(labels[symptom] == each["status"] for symptom in meant(each["quote"], labels))
            yield "finding", is_right, math.prod(history.confidence[f"/findings/{place}/{key}"] for key in each)
    if (assessment := results.get("ddx")) and assessment.confidence:
        is_right = is_diagnosis(assessment.json["differential"][0], case)
        yield "first diagnosis", is_right, assessment.confidence["/differential/0"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="AgentClinic's agentclinic_medqa_extended.jsonl")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--stages", nargs="+", help="a part of the chain; `ask` runs the interviews, with `hpi`")
    parser.add_argument("--test-set", action="store_true", help="in place of the development set; never tune on it")
    options = parser.parse_args()

    stage_config = load_stage_config(Settings(stages="example"))
    stages = options.stages or stage_config.chains["visit"]
    if later_stages := [each for each in stages if each != "ask"]:
        report_workups(read_cases(options.data, options.test_set)[1], stage_config, options.url, later_stages)
    if "ask" in stages:
        report_interviews(list(patients(_INTERVIEWS, 3 if options.test_set else 2, for_evaluation=True)), options.url)


if __name__ == "__main__":
    main()
