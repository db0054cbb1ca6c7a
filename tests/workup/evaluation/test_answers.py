"""What a row's answer is, and which outputs match it."""

import csv
import json
from pathlib import Path

import pytest

from workup.cli.reports.batch import format_summary
from workup.evaluation.labels import to_label
from workup.evaluation.metrics import rouge
from workup.evaluation.metrics.summary import summarise
from workup.evaluation.options import BatchOptions
from workup.evaluation.results import result_column_names
from workup.evaluation.rows import read_rows

ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": 'It\'s "up"?\n{a}\n {b}'}]
ANSWER = {"role": "assistant", "content": "Yes."}


def only_row(cells, name="a.jsonl", **options):
    with Path(name).open("w", newline="") as file:
        if name.endswith(".csv"):
            csv.writer(file).writerows([cells, cells.values()])
        else:
            json.dump(cells, file)
    (row,) = read_rows(Path(name), BatchOptions(**options))
    return row


def sent(row):
    return row.request.model_dump(exclude_none=True)["messages"]


def results(pairs, options):
    blank = dict.fromkeys(result_column_names(options)) | {"prompt": "p"}
    for answer, text in pairs:
        output = to_label(text, options.labels) if options.labels and text else text
        found = {"model_output": output, "output_text": text, "error": None if text is not None else "failed"}
        yield blank | found | {"ground_truth_response": answer}


def summary_of(pairs, **options):
    options = BatchOptions(**options)
    return summarise(list(results(pairs, options)), options)


def rouge_of(pairs):
    tally = rouge.RougeTally(BatchOptions())
    return [tally.add(result) for result in results(pairs, BatchOptions())], tally.means()


@pytest.mark.parametrize("content", ["Yes.", [{"type": "text", "text": "Yes."}]])
def test_a_chats_closing_turn_by_the_assistant_is_its_answer_and_is_not_sent(content):
    row = only_row({"messages": [*ASKED, ANSWER, *ASKED[1:], {**ANSWER, "content": content, "weight": 1}]})
    assert sent(row) == row.prompt == [*ASKED, ANSWER, *ASKED[1:]] and row.answer == "Yes."


def test_a_column_of_answers_wins_over_the_closing_turn_which_is_still_not_sent():
    row = only_row({"messages": [*ASKED, ANSWER], "response": "no"})
    assert (sent(row), row.answer) == (ASKED, "no")
    assert "no prompt before" in only_row({"messages": [ANSWER]}).problem


def test_a_raw_prompt_loses_a_finished_answer_and_keeps_a_begun_one():
    row = only_row({"prompt": "<s>[INST] A [/INST] B</s>[INST] C [/INST] D</s>\n"})
    assert (row.request.prompt, row.answer) == ("<s>[INST] A [/INST] B</s>[INST] C [/INST]", "D")
    assert only_row({"prompt": "[INST] A [/INST] Answer:"}).request.prompt == "[INST] A [/INST] Answer:"


def test_an_interview_keeps_the_doctors_last_turn_unless_it_is_the_answer():
    assert len(only_row({"messages": [*ASKED, ANSWER], "response": "Gout"}, workup=True).request.case) == 3
    assert len(only_row({"messages": [*ASKED, ANSWER], "response": "Yes."}, workup=True).request.case) == 2


@pytest.mark.parametrize("column", ["messages", "conversation"])
@pytest.mark.parametrize(
    "cell",
    [json.dumps([*ASKED, ANSWER]), repr([*ASKED, ANSWER]), "[" + "\n ".join(map(repr, [*ASKED, ANSWER])) + "]"],
    ids=["json", "pandas", "numpy"],
)
def test_a_chat_in_a_cell_reads_as_it_was_saved(column, cell):
    row = only_row({"": 0, column: cell}, "a.csv", prompt_column=column)
    assert (sent(row), row.answer) == (ASKED, "Yes.")


def test_inputs_and_an_answers_turns_read_as_pandas_saves_them():
    row = only_row({"case": "A cough.", "inputs": {"ddx": "Crackles."}, "response": [ANSWER]}, "a.csv", workup=True)
    assert (row.request.inputs, row.answer) == ({"ddx": "Crackles."}, "Yes.")


@pytest.mark.parametrize("cell", ["[{'role': 'user', 'content': nan}]", "[{'a': {1}}]", "[len('a')]", "[" * 500])
def test_an_unreadable_chat_gets_advice_on_how_to_save_it(cell):
    assert 'to_json(orient="records"' in only_row({"messages": cell}, "a.csv").problem


def test_pandas_json_of_columns_gets_advice_on_how_to_save_it():
    assert 'to_json(orient="records")' in only_row({"prompt": {"0": "a", "1": "b"}}, "a.json").problem


@pytest.mark.parametrize(
    ("labels", "text", "label"),
    [
        *(("0,1", text, None) for text in ("10", "1.5", "0.1", "-1", "1,000", "1/2", "01", "1st")),
        *(("0,1", text, "1") for text in ("1.0", "1.", "The class is 1.0.", "1, since 10 is high")),
        *(("yes,no", text, None) for text in ("Not enough information", "None", "A nod", "Yesterday", "yes/no")),
        ("yes,no", "No, it is not", "no"),
        *(("up,down", text, "up") for text in ("upregulated", "Up-regulation", "It is up, not down")),
        *(("up,down", text, None) for text in ("Upon follow-up", "It isn't upregulated", "Neither up nor down")),
        ("increase,decrease", "It has increased", "increase"),
        ("urgent,routine", "Non-urgent", None),
        ("urgent,not urgent", "It is not urgent", "not urgent"),
        *(("A,B,E", text, "B") for text in ("A rash fits B", "b) Lupus", "It is B, a rash, e.g. this")),
        *(("A,B,E", text, "A") for text in ("A is right", "I choose A for this")),
        ("250.0,250.00", "250.00", "250.00"),
        ("250.0,250.00", "250", None),
        ("是,否", "是的", "是"),
    ],
)
def test_a_label_is_found_only_as_a_whole_word_or_number(labels, text, label):
    assert to_label(text, labels.split(",")) == (label or text)


def test_the_report_counts_each_answer_and_output_that_is_not_plainly_a_label():
    pairs = [("10", "1"), ("1.0", "1"), (1.0, "1"), ("class 0", "It is 0"), ("0", "Unclear"), (None, "0")]
    summary = summary_of(pairs, labels=["0", "1"], constrain=False)
    assert summary.scores.accuracy == 3 / 5
    assert format_summary(Path("out"), summary).splitlines()[2:7] == [
        "The scores leave out 1 row with no answer.",
        "Answers that are none of the labels, and so match none: 1.",
        "Answers whose label was found in a longer text: 1.",
        "Outputs in which no label was found: 1.",
        "Outputs whose label was found in a longer text: 1.",
    ]


def test_numbers_match_by_value_and_codes_by_their_spelling():
    scores = summary_of([("1.0", "1"), (1.0, "1"), (2, "2.00"), ("1e-05", "0.00001"), ("-0.0", "0"), (10, "10")]).scores
    assert (scores.accuracy, scores.doubts.equal_by_value) == (1, 5)
    assert summary_of([("007", "7"), ("10", "1"), ("1e5", "100000"), ("1" * 40, "1" * 39 + "2")]).scores.accuracy == 0


def test_an_answer_that_may_be_another_number_or_none_is_counted_and_not_guessed_at():
    answers = ["1,200", "1.200", "1 200,0", "NaN", "n/a", "#DIV/0!", "0.125", "１２００"]
    scores = summary_of([(answer, "1200") for answer in answers]).scores
    assert (scores.accuracy, scores.doubts.answers_with_separators, scores.doubts.answers_like_missing) == (1 / 8, 3, 3)


def test_an_answer_in_json_matches_however_it_is_laid_out_and_is_scored_on_the_chosen_field():
    output = '{"dose":5,"ddx":["Flu","Gout"]}'
    same = {"ddx": ["flu", "gout"], "dose": 5.0}
    assert summary_of([(same, output), (json.dumps(same, indent=2), output)]).scores.accuracy == 1
    assert summary_of([('{"ddx": "Gout"}', output)], stage="ddx", answer_field="ddx").scores.top_k == [0, 1]


def test_rouge_of_english_is_the_librarys_own():
    from rouge_score.rouge_scorer import RougeScorer

    answer, output = "BP 120/80; she's well_ — “fine”.\nTake 2.5mg daily.", "Take 2.5 mg\ndaily, she is fine: bp 120."
    (row,), _ = rouge_of([(answer, output)])
    expected = RougeScorer(rouge.COLUMNS).score(answer, output)
    assert [row[name] for name in rouge.COLUMNS] == [expected[name].fmeasure for name in rouge.COLUMNS]


@pytest.mark.parametrize(
    ("answer", "output"),
    [
        ("У пациента сильный кашель", "у пациента сильный жар"),
        ("患者咳嗽", "患者咳血"),
        ("मरीज़ को तेज़ खाँसी", "मरीज़ को तेज़ बुखार"),
        ("fièvre très élevée à", "fie\u0300vre très élevée ô"),
    ],
)
def test_rouge_counts_the_words_of_any_script(answer, output):
    _, means = rouge_of([(answer, output)])
    assert (means.rouge1, means.rouge2, means.rougeLsum) == pytest.approx((3 / 4, 2 / 3, 3 / 4))
    assert rouge.has_text_answers(results([(answer, output)], BatchOptions()), BatchOptions())


def test_rouge_counts_a_failed_row_as_zero_and_gives_no_mean_of_only_some_rows(monkeypatch):
    monkeypatch.setattr(rouge, "MAX_WORD_PAIRS", 4)
    rows, means = rouge_of([("a b", "a b"), ("a b", None), (None, "a"), ("+ +", "+ +"), ("a b c", "a b c")])
    assert [(row["rouge1"], row["rougeLsum"]) for row in rows] == [(1, 1), (0, 0), *[(None, None)] * 2, (1, None)]
    assert (means.rows, means.rouge1, means.rougeLsum) == (3, 2 / 3, None)
