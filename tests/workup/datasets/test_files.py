"""Reading, rewriting, writing and scoring: none of it needs a server."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workup.datasets import reader
from workup.datasets.writer import write_output
from workup.evaluation import labels
from workup.evaluation.metrics.summary import summarise
from workup.evaluation.options import BatchOptions
from workup.evaluation.results import result_column_names
from workup.evaluation.rows import read_rows

LABELS = ["up", "down", "unchanged"]
ROWS = [("Fièvre, à 39 °C; “haute”", "up"), ('She said "no".\nThen left.', "down")]
OBJECTS = [{"prompt": prompt, "response": answer} for prompt, answer in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)


def table(header=("prompt", "response"), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *ROWS])
    return text.getvalue()


def read(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_rows(Path(name), BatchOptions(**options)))


def scored(rows, **options):
    options = BatchOptions(**options)
    blank = dict.fromkeys(result_column_names(options)) | {"prompt": "p"}
    results = [
        blank | {"ground_truth_response": answer, "model_output": output, "error": None if output else "failed"}
        for answer, output in rows
    ]
    return summarise(results, options).scores


SAVED = {
    "bom.csv": table().encode("utf-8-sig"),
    "utf-16.csv": table(delimiter="\t").encode("utf-16"),
    "utf-16-no-mark.csv": table().encode("utf-16-le"),
    "windows.CSV": table(delimiter=";").replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": table().replace("\n", "\r"),
    "titled.csv": 'sep=;\nThe "prompt" study, 2024\n\n' + table(delimiter=";") + ";\n\n",
    "capitals.tsv": table((" Prompt ", "RESPONSE"), delimiter="\t"),
    "twice-headed.csv": table() + "\ufeffprompt,response\n",
    "utf-16.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
    "capitals.jsonl": JSONL.replace('"prompt"', '"Prompt"'),
    "fenced.jsonl": f"```json\n{JSONL}```\n",
    "lines.json": JSONL,
    "array.json": json.dumps(OBJECTS, indent=2).encode("utf-8-sig"),
    "data-frame.json": json.dumps([row | {"n": float("nan")} for row in OBJECTS]),
    "titled-as-a-column.csv": "Prompt\n\n" + table(),
    "trailing-separators.csv": table().replace("up\n", "up,\n").replace("down\n", "down,\n"),
    "joined.jsonl": JSONL.replace("\n{", "\n\ufeff{"),
    "array.jsonl": json.dumps(OBJECTS),
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
}


@pytest.mark.parametrize("name", SAVED)
def test_rows_read_the_same_however_the_file_was_saved(name):
    assert [(row.request.prompt, row.answer) for row in read(name, SAVED[name])] == ROWS


@settings(max_examples=60)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), st.text(max_size=3) | st.booleans()), min_size=1))
def test_each_item_of_an_array_has_its_own_line(objects):
    Path("a.json").write_text("[\n" + ",\n".join(json.dumps(each, ensure_ascii=False) for each in objects) + "\n]")
    found = reader.read_records(Path("a.json"), ["a"], encoding="utf-8")
    assert [(record.line, record.fields) for record in found] == list(enumerate(objects, 2))


def test_each_bad_line_is_named_and_the_rest_are_read():
    lines = [
        '{"prompt": "a\u2028b"}'.encode(),
        b"",
        b"null",
        b'{"prompt": "cut',
        b'{"prompt": 1e999}',
        rb'{"prompt": "\ud800"}',
        b'{"prompt": "a", "Prompt": "b"}',
        b'{"prompt": 5}',
        b'{"messages": [{"role": "nurse", "content": "a"}]}',
        b'{"prompt": "last", "response": NaN}',
    ]
    rows = read("a.jsonl", b"\n".join(lines))
    assert [row.line for row in rows if row.problem] == [3, 4, 5, 6, 7, 8, 9]
    assert [(row.line, row.prompt, row.answer) for row in rows if row.request] == [
        (1, "a\u2028b", None),
        (10, "last", None),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_into_a_file_reads_right(encoding):
    rows = read("a.csv", ("prompt\n" + f"{'a' * 100_000}\n" * 25 + "39 °C\n").encode(encoding))
    assert rows[-1].prompt == "39 °C"


def test_a_damaged_byte_in_a_named_encoding_costs_only_its_own_row():
    rows = read("a.jsonl", '{"prompt": "39 °C"}\n'.encode() + b'{"prompt": "\xff"}\n{"prompt": "b"}', encoding="utf-8")
    assert [row.prompt for row in rows] == ["39 °C", None, "b"] and "not text" in rows[1].problem


def test_a_stray_quote_or_comma_costs_only_its_own_row():
    rows = read("a.csv", 'prompt,response\n"open,up\nb,up\nc, d,up\n"e\nf",up\ng,up\n')
    assert [(row.line, row.prompt) for row in rows] == [(2, None), (3, "b"), (4, None), (5, "e\nf"), (7, "g")]


@pytest.mark.parametrize("separator", "\t,;|")
def test_two_stray_quotes_never_join_three_patients(separator):
    text = 'id,prompt,response\n1,"I cannot breathe,yes\n2,Mild cough,no\n3,Wound of 2",no\n4,Rash,no\n'
    joined, last = read("a.tsv", text.replace(",", separator))
    assert (joined.line, joined.request, last.line, last.prompt) == (2, None, 5, "Rash")
    assert "3 lines that look like separate rows" in joined.problem


def test_quotes_that_are_only_text_stay():
    rows = read("a.tsv", 'prompt\tresponse\n"Frozen" shoulder\tyes\nWound of 2"\tno\n')
    assert [(row.prompt, row.answer) for row in rows] == [('"Frozen" shoulder', "yes"), ('Wound of 2"', "no")]


def test_a_comma_in_a_prompt_never_makes_the_rest_of_it_the_answer():
    (row,) = read("a.csv", "prompt,response\nCough, no fever,\n")
    assert (row.request, row.answer) == (None, None) and "this row 3" in row.problem


def test_in_a_single_column_a_comma_is_text():
    assert read("a.csv", "Dialogue\nOne, two; three\n", prompt_column="dialogue")[0].prompt == "One, two; three"


def test_a_row_gets_the_batch_scripts_defaults_at_the_lowest_priority():
    first, second = (row.request for row in read("a.jsonl", JSONL))
    assert (first.stage, first.response_format, first.priority, first.max_new_tokens) == ("base", "text", "low", 1024)
    assert (first.do_sample, first.temperature, first.top_p, first.repetition_penalty) == (True, 0.2, 0.95, 1.05)
    assert (first.seed, second.seed) == (42, 43)


def test_a_prompt_goes_raw_with_the_template_off_or_if_it_holds_inst():
    content = '{"prompt": "Answer: "}\n{"prompt": "[INST] Go. CUT it [/INST]"}'
    assert [row.request.raw for row in read("a.jsonl", content)] == [False, True]
    assert read("a.jsonl", content, template=False)[0].request.prompt == "Answer: "
    assert read("a.jsonl", content, marker="CUT", instruction="Now.")[1].prompt == "[INST] Go.\n\nNow. [/INST]"


def test_a_prompt_is_cut_shuffled_and_instructed_in_one_order():
    line = json.dumps({"prompt": "Look it up. Is it 'Up', 'down', or 'unchanged'? Explain why."}) + "\n"
    options = {"labels": LABELS, "shuffle_labels": True, "marker": "Explain", "instruction": "Say {labels}."}
    rows = read("a.jsonl", line * 40, **options)
    assert len({tuple(row.order) for row in rows}) == 6
    for row in rows:
        first, second, third = (label.replace("up", "Up") for label in row.order)
        assert row.prompt == f"Look it up. Is it '{first}', '{second}', or '{third}'?\n\nSay {', '.join(row.order)}."
        assert row.control.prompt != row.prompt and row.control.seed == row.request.seed
    assert [row.prompt for row in read("a.jsonl", line * 40, **options)] == [row.prompt for row in rows]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (" UP ", "up"),
        ("Downregulated, not up", "down"),
        ("It is not down. It is upregulated.", "up"),
        ("The group, upon review, is Unclear", "The group, upon review, is Unclear"),
    ],
)
def test_a_free_answer_becomes_a_label_by_match_then_prefix_then_last_mention(text, label):
    assert labels.to_label(text, LABELS) == label


def test_csv_output_holds_no_formula():
    cells = ["=1+1", " @SUM(A1)", "-2+3", "\t=A1", "＝A1", "-2.5", "a,\n=b"]
    write_output(Path("out.csv"), ["model_output"], [], [{"model_output": cell} for cell in cells])
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row[0] for row in csv.reader(file)][1:] == [f"'{cell}" for cell in cells[:5]] + cells[5:]


def test_scores_count_a_failed_row_as_wrong():
    rows = [("Up", "up"), ("up", "up"), ("up", "down"), ("down", "down"), ("down", None), ("unchanged", "so-so")]
    scores = scored([*rows, (None, "up")], labels=LABELS)
    assert (scores.rows, scores.accuracy) == (6, 0.5)
    assert scores.macro_f1 == pytest.approx((4 / 5 + 2 / 4 + 0) / 3)
    assert scores.confusion["down"] == {"down": 1, "unchanged": 0, "up": 0, "(failed)": 1, "(other)": 0}


def test_a_ranked_list_is_scored_at_each_depth():
    output = json.dumps({"ddx": [{"name": "Gout"}, {"name": "Lupus"}, {"name": "Flu."}]})
    rows = [("gout", output), ("flu", output), ("mumps", output), ("gout", "{}")]
    scores = scored(rows, stage="ddx", answer_field="ddx.name")
    assert (scores.accuracy, scores.top_k, scores.without_field) == (0.25, [0.25, 0.25, 0.5], 1)


def test_too_many_distinct_answers_get_only_accuracy():
    scores = scored([(f"note {number}", "note 7") for number in range(2000)])
    assert (scores.accuracy, scores.macro_f1, scores.confusion) == (1 / 2000, None, None)


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", "text,label\na,b\n", "", "--prompt-column"),
        ("a.csv", "prompt,Prompt\na,b\n", "", "two columns"),
        ("a.csv", "prompt\n", "", "no rows"),
        ("a.csv", "prompt\n\x1b[31mFever\x1b[0m\n", "", "colour codes"),
        ("a.json", '[{"prompt": "a"},\n]', "", "no comma after the last item"),
        ("a.json", '[\n// One row\n{"prompt": "a"}]', "", "line 2: not JSON, which allows no comments"),
        ("a.csv", "PK\x03\x04", "", "not text"),
        ("a.xls", "", "", "as .xlsx or CSV"),
        ("a.jsonl", '{"case": "a"}', "", "--workup"),
        ("a.json", '[{"prompt": "a"},\n{"prompt" "b"}]', "", "line 2: not JSON"),
        ("a.json", '[{"prompt": "a"},\n', "", "not closed"),
        ("a.jsonl", JSONL, "--answer-column label", "no column label"),
        ("a.jsonl", JSONL, "--group-column visit", "no column visit"),
        ("a.jsonl", JSONL, "--sheet Data", "is for workbooks"),
        ("a.jsonl", JSONL, "--shuffle-labels", "needs --labels"),
        ("a.jsonl", JSONL, "--workup --labels a,b", "--labels is for prompts"),
        ("a.jsonl", JSONL, "--answer-field x", "needs JSON"),
        ("a.jsonl", JSONL, "--top-p 7", "--top-p"),
        ("a.jsonl", JSONL, "--out . --prefix=", "name of an input"),
    ],
)
def test_a_file_or_option_that_cannot_work_gets_one_line_before_any_stack_starts(
    offline, name, content, options, expected
):
    Path(name).write_text(content)
    ran = offline("batch", name, "--out", "out", *options.split())
    assert (ran.code, ran.err.count("\n")) == (1, 1)
    assert expected in ran.err
