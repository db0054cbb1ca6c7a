"""An output file has the input's columns and the result columns."""

import csv
import json
import uuid
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from tests.support import DATA
from tests.support.proxy import intercepting_proxy, pass_through
from workup.evaluation.metrics import rouge
from workup.evaluation.options import BatchOptions

ACI_BENCH = DATA / "aci-bench" / "clinicalnlp_taskB_test1.csv"
SHORT = ("--out", "out", "--max-new-tokens", "4")


def save_workbook(name, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(name)


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_workbook_comes_back_as_one_with_its_columns_its_groups_and_rouge(workup, client):
    group, seen = uuid.uuid4().hex, datetime(2024, 2, 1)
    own = [["Encounter", "Dialogue", "Note", "Error", None], [group, "Hi.", "A cough today", seen, 5]]
    save_workbook("a.xlsx", [["Visits"], *own, ["a b", "Ho.", "No cough", None, None]])
    named = ("--prompt-column", "dialogue", "--answer-column", "note", "--group-column", "encounter")
    ran = workup("batch", "a.xlsx", *SHORT, *named)
    header, *rows = openpyxl.load_workbook("out/biomistral_pred_a.xlsx").active.values
    good, bad = (dict(zip(header, row, strict=True)) for row in rows)
    assert header[:6] == ("Encounter", "Dialogue", "Note", "original_Error", "column_5", "source_file")
    assert [*rows[0][:5], good["line"], good["error"]] == [*own[1], 3, None]
    assert [job.id for job in client.jobs(group=group)] == [good["job_id"]]
    assert (bad["Encounter"], bad["rouge1"], bad["job_id"]) == ("a b", 0, None) and "not a valid group" in bad["error"]
    assert f"ROUGE-1 {100 * good['rouge1'] / 2:.2f}, ROUGE-2" in ran.out and "Error is original_Error" in ran.out


def test_a_table_keeps_our_columns_in_their_places_and_no_heading_is_a_formula(workup):
    Path("a.csv").write_text(",id,Prompt,original_prompt,=A1\n0,007,Hi. CUT,old,-1e-05\n")
    workup("batch", "a.csv", *SHORT, "--marker", "CUT")
    with Path("out/biomistral_pred_a.csv").open(encoding="utf-8-sig", newline="") as file:
        header, row = csv.reader(file)
    assert (header[:2], row[:2]) == (["source_file", "prompt"], ["a.csv", "Hi."])
    assert header[-5:] == ["column_1", "id", "original_original_Prompt", "original_prompt", "'=A1"]
    assert row[-5:] == ["0", "007", "Hi. CUT", "old", "-1e-05"]


def test_json_keeps_its_values_and_a_row_with_no_group_takes_the_common_one(workup, client):
    Path("a.jsonl").write_text('{"prompt": "a", "id": 12.0, "tags": [1]}\nnull\n{"prompt": "b", "n": 1e999}\n')
    workup("batch", "a.jsonl", *SHORT, "--group-column", "id", "--group", "rest")
    first, _, last = json_lines("out/biomistral_pred_a.jsonl")
    assert (first["id"], first["tags"]) == (12.0, [1]) and last["n"].startswith("(left out: ")
    assert [client.job(row["job_id"]).group for row in (first, last)] == ["12", "rest"]


def test_a_stopped_batch_is_resumed_with_its_columns_unless_its_journal_has_another_format(workup, live):
    def refuse_the_last(request, response):
        refusal = (403, {}, b'{"error": {"code": "forbidden", "message": "No."}}')
        return refusal if b"Last?" in request.content else pass_through(response)

    chat = [{"role": "user", "content": "First?"}, {"role": "assistant", "content": "Yes"}]
    save_workbook("a.xlsx", [["id", "messages", "prompt"], [1, repr(chat), None], [2, None, "Last?"]])
    batch = ("batch", "a.xlsx", *SHORT, "--format", "jsonl")
    with intercepting_proxy(live.url, refuse_the_last) as url:
        assert "1 row safe on disk" in workup(*batch, "--url", url).err
    journal = Path("out/.workup-batch/biomistral_pred_a.jsonl.rows")
    (first,) = json_lines(journal)
    state = journal.with_suffix(".state")
    current = state.read_text()
    state.write_text(current.replace('"format":1,', "").replace("options_sha256", "recipe_sha256"))
    refused = workup(*batch)
    assert refused.code == 1 and "begun by another version" in refused.err and json_lines(journal) == [first]
    state.write_text(current)
    assert "going on after 1 of 2" in workup(*batch).err
    rows = json_lines("out/biomistral_pred_a.jsonl")
    assert [(row["id"], row["ground_truth_response"]) for row in rows] == [(1, "Yes"), (2, None)]
    assert rows[0]["job_id"] == first["job_id"]
    state.write_text(state.read_text().replace('"format":1,', "").replace("options_sha256", "recipe_sha256"))
    finished = workup(*batch)
    assert finished.code == 0 and "skipped" in finished.err and "2 rows, 0 failed" in finished.out


def test_a_folders_other_spreadsheets_are_skipped_with_a_notice(workup):
    Path("a.csv").write_text("prompt\nHi.\n")
    Path("old.ods").touch()
    for name, heading in [("a.xlsx", "prompt"), ("b.xlsm", "prompt"), ("codebook.xlsx", "code")]:
        save_workbook(name, [[heading], ["Hi."]])
    ran = workup("batch", ".", *SHORT, "--format", "csv")
    assert ran.code == 0 and all(f"{name}: skipped" in ran.err for name in ("a.xlsx", "codebook.xlsx", "old.ods"))
    assert sorted(path.name for path in Path("out").glob("b*")) == ["biomistral_pred_a.csv", "biomistral_pred_b.csv"]


@pytest.mark.skipif(not ACI_BENCH.exists(), reason="needs ACI-Bench")
def test_aci_benchs_dialogues_score_against_their_notes_as_in_its_paper(monkeypatch):
    # ROUGE-Lsum would take ten seconds.
    monkeypatch.setattr(rouge, "MAX_WORD_PAIRS", 0)
    tally = rouge.RougeTally(BatchOptions())
    with ACI_BENCH.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            tally.add({"ground_truth_response": row["note"], "model_output": row["dialogue"], "error": None})
    means = tally.means()
    assert (means.rows, round(100 * means.rouge1, 2), round(100 * means.rouge2, 2)) == (40, 32.84, 12.53)
