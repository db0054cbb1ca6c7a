"""Scores for each field, and the review thresholds that follow from them."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from workup.cli.reports.batch import format_summary
from workup.errors import SetupError
from workup.evaluation.compare.scores import with_scores
from workup.evaluation.compare.summary import ReleaseTotals, summarise_comparison
from workup.evaluation.metrics import review_thresholds
from workup.evaluation.metrics.summary import summarise
from workup.evaluation.options import BatchOptions
from workup.evaluation.profile import profile_file
from workup.types import Result
from workup.types.review import ReviewConditions, hold_reasons

MEDS = ["aspirin", "warfarin", "insulin"]


def row(answer, output, **more):
    """An output of None makes a failed row."""
    fields = {"model_output": json.dumps(output), "error": None if output is not None else "failed: x", "jobs": {}}
    blank = dict.fromkeys(["finish_reason", "cut", "engine_sha256"])
    return {"prompt": "p", "ground_truth_response": answer, **blank, **fields, **more}


def summary_of(*rows, **options):
    return summarise(rows, BatchOptions(**{"workup": True} | options if "stage" not in options else options))


def compared(cases, margin=0):
    """Each case is an answer, and the outputs of A and B."""
    options = BatchOptions(stage="hpi")
    pairs = [
        {"verdict": "changed", "changes": [], "ground_truth_response": answer, "a": row(answer, a), "b": row(answer, b)}
        for answer, a, b in cases
    ]
    sides = (ReleaseTotals(release=name, sha256="") for name in "ab")
    return summarise_comparison(list(with_scores(pairs, options)), *sides, options, margin)


@pytest.mark.parametrize("fields", [[], ["meds"], ["/meds"]])
def test_one_of_three_medications_is_a_recall_of_a_third(fields):
    summary = summary_of(row({"meds": MEDS}, {"meds": ["Aspirin"]}), stage="hpi", answer_field=fields)
    expected = {"precision": 1, "recall": 1 / 3, "f1": 0.5, "omitted": {"warfarin": 1, "insulin": 1}, "invented": {}}
    assert summary.model_dump()["fields"] == {"/meds": {"rows": 1, **expected}}
    assert summary.scores.accuracy == 0
    assert "Omitted from /meds: warfarin (1); insulin (1)" in format_summary(Path("out"), summary)


@pytest.mark.parametrize("seed", range(5))
def test_the_metrics_are_scikit_learns_on_random_data(seed):
    rng, names = random.Random(seed), list("abcdef")

    def output(ranked):
        first = rng.sample(names, len(names))
        found = [{"name": name, "status": rng.choice("+-")} for name in rng.choices(names, k=rng.randrange(5))]
        return {"sex": rng.choice("fmx"), "ddx": first if ranked else first[0], "in": {"findings": found}}

    answers = [output(False) for _ in range(60)]
    outputs = [output(True) if rng.random() < 0.9 else None for _ in answers]
    rows = list(map(row, answers, outputs))
    fields = summary_of(*rows, stage="hpi").fields
    sexes = [each["sex"] for each in answers], [each["sex"] if each else "failed" for each in outputs]
    assert fields["/sex"].accuracy == pytest.approx(metrics.accuracy_score(*sexes))
    alone = summary_of(*rows, stage="hpi", answer_field="sex").scores
    assert alone.macro_f1 == pytest.approx(metrics.f1_score(*sexes, labels=list("fmx"), average="macro"))

    sets = [[str(item) for item in each["in"]["findings"]] if each else [] for each in answers + outputs]
    wanted, written = np.split(MultiLabelBinarizer().fit_transform(sets), 2)
    expected = metrics.precision_recall_fscore_support(wanted, written, average="micro")[:3]
    ours = fields["/in/findings"]
    assert (ours.precision, ours.recall, ours.f1) == pytest.approx(expected)
    paired = compared(zip(answers, answers, outputs, strict=True)).fields["/in/findings"]
    assert [paired[name].b for name in ("precision", "recall", "f1")] == pytest.approx(expected)

    ran = [(answer["ddx"], output["ddx"]) for answer, output in zip(answers, outputs, strict=True) if output]
    truth, ranks = [answer for answer, _ in ran], [[-ranked.index(name) for name in names] for _, ranked in ran]
    hits = [metrics.top_k_accuracy_score(truth, ranks, k=k, labels=names, normalize=False) for k in range(1, 6)]
    assert fields["/ddx"].top_k[:5] == pytest.approx([count / 60 for count in hits])


def test_only_the_named_fields_are_scored_and_each_must_be_in_some_answer():
    answer, output = {"meds": [{"name": "a", "dose": 1}], "age": 5, "sex": "f"}, {"meds": [{"name": "a"}], "age": 5.0}
    summary = summary_of(row(answer, output), stage="hpi", answer_field=["meds.name", "age"])
    assert (list(summary.fields), summary.scores.accuracy) == (["/meds/name", "/age"], 1)
    Path("a.jsonl").write_text(json.dumps({"prompt": "p", "response": answer}))
    with pytest.raises(SetupError, match=r"No answer in a\.jsonl has the field weight"):
        profile_file(Path("a.jsonl"), BatchOptions(stage="hpi", answer_field=["age", "weight"]))


def test_an_answer_may_leave_out_fields_and_keys_and_an_empty_list_is_an_answer():
    found = [{"name": "a", "why": "Any words."}]
    rows = [row({"meds": [{"name": "a"}]}, {"meds": found}), row({"meds": [], "allergy": None}, {"meds": found})]
    summary = summary_of(*rows, row({"meds": []}, None), row(None, {}), stage="hpi")
    meds = summary.fields["/meds"]
    assert (meds.rows, meds.precision, meds.recall, summary.scores.accuracy) == (3, 0.5, 1, 1 / 3)
    assert (summary.fields["/allergy"].rows, summary.fields["/allergy"].accuracy) == (1, 1)


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        ({"meds": MEDS}, []),
        ({"hpi": {"meds": MEDS}}, []),
        ({"meds": MEDS}, ["hpi.meds"]),
        (json.dumps(MEDS), ["hpi.meds"]),
    ],
)
def test_a_workups_field_has_one_pointer_however_the_answer_is_given_and_in_failed_rows(answer, fields):
    outputs = {"hpi": {"meds": MEDS}, "ddx": {"first": "flu"}}
    found = summary_of(row(answer, None, outputs={}), row(answer, {}, outputs=outputs), answer_field=fields).fields
    assert {place: each.recall for place, each in found.items()} == {"/hpi/meds": 0.5}


def test_a_release_that_drops_a_medication_is_worse_though_no_row_was_ever_whole():
    answer = {"meds": MEDS, "ddx": "flu"}
    cases = [(answer, {"meds": MEDS[:2], "ddx": ["a", "flu"]}, {"meds": MEDS[:1], "ddx": ["a", "b"]})]
    figures = compared(cases)
    assert figures.scores["accuracy"].difference == 0 and figures.b.fields["/meds"].omitted == dict.fromkeys(
        MEDS[1:], 1
    )
    assert figures.worse == [
        "Its recall of /meds is lower by 0.333.",
        "Its F1 of /meds is lower by 0.300.",
        "Its top-2 of /ddx is lower by 1.000.",
    ]
    assert len(compared(cases, margin=0.4).worse) == 1
    assert compared([(answer, b, a) for _, a, b in cases]).worse == []


def test_the_interval_of_a_micro_average_is_near_the_bootstraps():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 8, 300)
    a, b = rng.binomial(sizes, 0.7), rng.binomial(sizes, 0.6)
    lists = ([{"meds": list(range(size))} for size in case] for case in zip(sizes, a, b, strict=True))
    drawn = rng.integers(0, 300, (2000, 300))
    expected = np.quantile((b - a)[drawn].sum(1) / sizes[drawn].sum(1), [0.025, 0.975])
    assert compared(lists).fields["/meds"]["recall"].interval == pytest.approx(expected, abs=0.005)


def test_a_threshold_holds_just_the_cases_that_review_below_would():
    def case(sure, other, is_right):
        confidence = {"/hpi/sex": sure, "/hpi/age": other, "/ddx/first": 0.01}
        return row({"sex": "f"}, {}, outputs={"hpi": {"sex": "f" if is_right else "m"}}, confidence=confidence)

    rows = [case(0.9, 0.9, True)] * 150 + [case(0.99, 0.45, False)] * 30 + [case(0.2, 0.9, True)] * 20
    summary = summary_of(*rows, row({"sex": "f"}, None), confidence=True)
    summary.choose_thresholds(0.05)
    found = summary.fields["/hpi/sex"].threshold
    assert (found.below, found.held, found.error) == (0.5, 0.25, 0) and 0.03 < found.interval[1] <= 0.05
    result = Result(text="", finish_reason="stop", prompt_tokens=1, generated_tokens=1)
    own = [{at: chance for at, chance in each["confidence"].items() if at.startswith("/hpi")} for each in rows]
    assert (
        sum(
            bool(hold_reasons(ReviewConditions(below=0.5), result.model_copy(update={"confidence": each})))
            for each in own
        )
        == 50
    )

    summary.choose_thresholds(0.01)
    assert summary.fields["/hpi/sex"].threshold.below is None
    assert "at least 615 rows must pass" in format_summary(Path("out"), summary)


def test_a_chosen_threshold_seldom_lets_more_errors_pass_than_was_asked():
    """A case is wrong with probability 0.3 * (1 - confidence), so the error rate above t is 0.15 * (1 - t)."""
    rng, chosen = random.Random(0), []
    for _ in range(20):
        tally = review_thresholds.ThresholdTally()
        for confidence in (rng.random() for _ in range(1000)):
            tally.add(confidence, rng.random() > 0.3 * (1 - confidence))
        chosen.append(review_thresholds.choose_threshold(tally.candidates(), 0.1).below)
    found = [below for below in chosen if below is not None]
    assert len(found) > 10 and sum(0.15 * (1 - below) > 0.1 for below in found) <= 1


def test_a_journal_of_0829914_still_knows_its_options():
    given = BatchOptions(workup=True), BatchOptions(workup=True, answer_field=["hpi.meds"])
    written = [each.model_dump_json(exclude_defaults=True) for each in given]
    assert written == ['{"workup":true}', '{"answer_field":"hpi.meds","workup":true}']


def test_objects_whose_keys_are_data_are_scored_whole():
    rows = [row({f"drug {number}": 1}, {f"drug {number}": number % 2}) for number in range(502)]
    assert {place: each.accuracy for place, each in summary_of(*rows, stage="hpi").fields.items()} == {"": 0.5}
