"""Accuracy against the share of rows kept."""

import json

import pytest

from tests.workup.evaluation.batch.test_runs import prompts, results, write
from workup.evaluation.metrics.confidence import accuracy_by_threshold
from workup.evaluation.metrics.scorer import Scorer
from workup.evaluation.options import BatchOptions


def row(output, answer, confidence, error=None):
    fields = {"model_output": json.dumps(output), "outputs": {"hpi": {}, "ddx": output}, "error": error}
    return {"prompt": "p", "ground_truth_response": answer, "confidence": confidence, **fields}


@pytest.mark.parametrize("stage", ["", "ddx"])
def test_only_the_scored_value_counts_and_a_failed_row_is_kept_only_at_zero(stage):
    def ranked(first, chance):
        chances = {"/list/0/name": chance, "/list/0/why": 0.01, "/list/1/name": 0.02, "/listed": 0.03}
        output = {"list": [{"name": first, "why": ""}, {"name": "b"}], "listed": 1}
        return output, "a", {f"/{stage}{at}" if stage else at: each for at, each in chances.items()}

    rows = [row(*ranked("a", 0.9)), row(*ranked("a", 0.35)), row(*ranked("c", 0.2)), row(*ranked("a", 1), "failed: x")]
    options = (
        {"workup": True, "answer_field": "ddx.list.name"} if stage else {"stage": "ddx", "answer_field": "list.name"}
    )
    rows.append(row({}, None, {}))
    found = accuracy_by_threshold(rows, Scorer(rows, BatchOptions(confidence=True, **options)))
    assert [(each.confidence, each.kept, round(each.accuracy, 2)) for each in found] == [
        *[(0, 1, 0.5), (0.1, 0.75, 0.67), (0.2, 0.75, 0.67), (0.3, 0.5, 1)],
        *[(threshold, 0.25, 1) for threshold in (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)],
    ]


def test_labels_are_scored_whole_and_the_report_has_the_table(workup, client):
    write("a.jsonl", prompts(2))
    ran = workup("batch", "a.jsonl", "--out", "out", "--labels", "up,down", "--confidence")
    assert ran.code == 0 and "confidence from" in ran.out
    for found in results():
        chances = client.job(found["job_id"]).result.probabilities
        assert found["confidence"] == {"": round(chances[found["model_output"]], 4)} and sum(
            chances.values()
        ) == pytest.approx(1)
    assert "needs the grammar" in workup("batch", "a.jsonl", "--out", "other", "--confidence").err
