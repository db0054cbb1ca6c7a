import csv
import json
import stat
import subprocess
import threading
import uuid
from pathlib import Path

from tests.support.proxy import intercepting_proxy, pass_through
from tests.support.site import WORKUP, wait_until
from workup.evaluation.backlog import map_in_order
from workup.evaluation.journal import lock_output_folder
from workup.types import hash_text

OUTPUT = Path("out/biomistral_pred_a.jsonl")
JOURNAL = Path("out/.workup-batch/biomistral_pred_a.jsonl.rows")
BATCH = ("batch", "a.jsonl", "--out", "out", "--max-new-tokens", "4")


def write(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def prompts(count):
    return [{"prompt": f"Sample {number}: up, down or unchanged?", "response": "up"} for number in range(count)]


def results(path=OUTPUT):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_good_rows_run_and_each_bad_one_is_reported_with_its_line(workup, client):
    chat = json.dumps({"messages": [{"role": "user", "content": "hi"}], "response": "up"})
    too_long = json.dumps({"prompt": "x" * 5000, "response": "up"})
    Path("a.jsonl").write_text(f'{{"prompt": "a\u2028b"}}\n\nnull\n{chat}\n{too_long}\n')
    ran = workup(*BATCH)
    rows = results()
    assert ran.code == 1 and "4 rows, 2 failed" in ran.out and "over 3 rows" in ran.out
    assert "a.jsonl, line 3: bad_row" in ran.err and "a.jsonl, line 5: context_exceeded" in ran.err
    assert [(row["line"], bool(row["error"])) for row in rows] == [(1, False), (3, True), (4, False), (5, True)]
    assert list(rows[0].items())[:3] == [
        ("source_file", "a.jsonl"),
        ("prompt", "a\u2028b"),
        ("ground_truth_response", None),
    ]
    job = client.job(rows[2]["job_id"])
    assert (job.stage, job.priority) == ("base", "low")
    assert hash_text(rows[2]["model_output"]) == rows[2]["output_sha256"] == job.receipt.output_sha256
    assert stat.S_IMODE(OUTPUT.stat().st_mode) == 0o600 and not JOURNAL.exists()


def test_a_folder_gives_an_output_for_each_file_in_its_own_form_and_a_bad_file_stops_no_other(workup):
    Path("a.csv").write_text("Prompt;Response\n=hi;up\nho;down\n")
    Path("b.json").write_text(json.dumps(prompts(3)))
    Path("c.jsonl").write_text("")
    write("d.jsonl", prompts(1))
    ran = workup("batch", ".", "--out", ".", "--labels", "up,down", "--max-files", 3, "--max-rows", 2, "--json")
    assert ran.code == 1
    assert [(each["input"], each.get("rows")) for each in json.loads(ran.out)["files"]] == [
        ("a.csv", 2),
        ("b.json", 2),
        ("c.jsonl", None),
    ]
    with Path("biomistral_pred_a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["prompt"], row["model_output"] in ("up", "down")) for row in csv.DictReader(file)] == [
            ("'=hi", True),
            ("ho", True),
        ]
    assert len(json.loads(Path("biomistral_pred_b.json").read_text())) == 2


def test_the_shuffle_reports_how_often_the_order_changed_the_answer(workup, client):
    write("a.jsonl", prompts(8))
    ran = workup(*BATCH[:4], "--labels", "up,down,unchanged", "--shuffle-labels", "--instruction", "Say {labels}.")
    rows = results()
    changed = sum(row["model_output"] != client.job(row["other_order_job_id"]).result.text for row in rows)
    assert f"changed the answer in {changed} of 8 rows" in ran.out
    assert f"Accuracy {sum(row['model_output'] == 'up' for row in rows) / 8:.3f}, macro-F1" in ran.out
    assert "answer \\ output" in ran.out


def test_each_row_can_be_a_whole_workup_scored_on_a_ranked_field(workup, live):
    direct = live.workup(case="A cough.", inputs={"ddx": "Crackles."})
    second = direct["jobs"][2]["result"]["json"]["differential"][1]
    write("a.jsonl", [{"case": "A cough.", "input_ddx": "Crackles.", "response": second}])
    ran = workup(*BATCH[:4], "--workup", "--answer-field", "ddx.differential", "--json")
    (row,) = results()
    assert row["outputs"] == {job["stage"]: job["result"]["json"] for job in direct["jobs"]}
    assert row["jobs"]["pe"]["output_sha256"] == direct["jobs"][1]["receipt"]["output_sha256"]
    assert json.loads(ran.out)["files"][0]["scores"]["top_k"] == [0, 1]


def test_a_named_stage_answers_to_a_schema(workup):
    write("a.jsonl", [{"prompt": "hi", "response": 7}])
    Path("s.json").write_text(
        '{"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"], "additionalProperties": false}'
    )
    assert "Accuracy 1.000" in workup(*BATCH[:4], "--stage", "ddx", "--schema", "s.json", "--answer-field", "n").out


def test_an_error_that_affects_every_row_stops_the_batch_and_its_options_can_then_change(workup):
    write("a.jsonl", prompts(2))
    ran = workup(*BATCH, "--stage", "plan")
    assert (ran.code, ran.err.count("\n"), OUTPUT.exists()) == (1, 1, False)
    assert workup(*BATCH).code == 0


def test_a_batch_that_is_killed_repeatedly_neither_repeats_nor_loses_a_row(workup, live, client):
    write("a.jsonl", prompts(30))
    group = uuid.uuid4().hex
    for kill_at in (1, 14):
        accepted = []

        def kill_on_acceptance(request, response, kill_at=kill_at, accepted=accepted):
            """The worst case: the server has accepted the row, but the command never gets the response."""
            if request.method == "POST":
                accepted.append(request)
            return pass_through(response) if len(accepted) < kill_at else None

        with intercepting_proxy(live.url, kill_on_acceptance) as url:
            command = subprocess.Popen([*WORKUP, *BATCH, "--group", group, "--url", url])
            wait_until(lambda kill_at=kill_at, accepted=accepted: len(accepted) >= kill_at)
            command.kill()
            command.wait()
    with JOURNAL.open("a") as torn:
        torn.write('{"source_file": "a.js')

    refused = workup(*BATCH, "--group", group, "--seed", 1)
    assert refused.code == 1 and "other options" in refused.err
    resumed = workup(*BATCH, "--group", group)
    assert resumed.code == 0 and "going on after" in resumed.err
    rows = results()
    assert sorted(job.id for job in client.jobs(group=group)) == sorted(row["job_id"] for row in rows)
    workup(*BATCH, "--out", "uninterrupted")
    assert [row | {"job_id": 0} for row in rows] == [
        row | {"job_id": 0} for row in results(f"uninterrupted/{OUTPUT.name}")
    ]


def test_a_finished_file_is_skipped_until_it_changes_or_is_to_be_overwritten(workup, monkeypatch):
    write("a.jsonl", [*prompts(1), None])
    first, before = workup(*BATCH), results()
    with monkeypatch.context() as patch:
        patch.delenv("WORKUP_URL")
        again = workup(*BATCH)
    assert (again.code, again.out, results()) == (1, first.out, before) and "skipped" in again.err
    write("a.jsonl", prompts(2))
    assert "another a.jsonl" in workup(*BATCH).err and results() == before
    assert workup(*BATCH, "--overwrite").code == 0
    assert results()[0]["job_id"] != before[0]["job_id"]


def test_an_output_that_the_batch_script_wrote_is_left_alone(offline):
    write("a.jsonl", prompts(1))
    OUTPUT.parent.mkdir()
    OUTPUT.write_text("theirs")
    assert (offline(*BATCH).code, OUTPUT.read_text()) == (0, "theirs")


def test_a_file_that_changes_while_it_runs_gives_no_output(workup, live):
    def edit(request, response):
        if request.method == "POST":
            write("a.jsonl", prompts(3))
        return pass_through(response)

    write("a.jsonl", prompts(1))
    with intercepting_proxy(live.url, edit) as url:
        assert "changed while it ran" in workup(*BATCH, "--url", url).err
    assert not OUTPUT.exists()
    assert workup(*BATCH).code == 0 and len(results()) == 3


def test_two_batches_cannot_share_a_folder(offline):
    write("a.jsonl", prompts(1))
    with lock_output_folder(Path("out")):
        assert "Another batch" in offline(*BATCH).err


def test_on_a_shared_server_a_slot_stays_free(workup, client):
    write("a.jsonl", prompts(12))
    group = uuid.uuid4().hex
    workup(*BATCH, "--group", group)
    jobs = list(client.jobs(group=group))
    assert max(sum(other.created_at <= job.created_at < other.finished_at for other in jobs) for job in jobs) <= 3


def test_rows_are_read_only_a_bounded_way_past_a_slow_one():
    taken, full = [], threading.Event()

    def rows():
        for number in range(1000):
            taken.append(number)
            if len(taken) == 16:
                full.set()
            yield number

    finished = map_in_order(lambda number: (number or full.wait(), number)[1], rows(), backlog=2)
    assert (next(finished), len(taken)) == (0, 16)
    assert list(finished) == list(range(1, 1000))
