"""What a job may quote, the stage file's lists, and the schema in a template."""

import pytest

from workup.errors import JobError, SetupError
from workup.stages import StageConfig, StageContext, resolve_generation
from workup.stages.stage_file import read_stage_file
from workup.types import JobRequest, Message

QUOTE = {"type": "string", "x-quote": "words"}
FILE = """
chain = ["a"]
lists = { icd = "icd.csv" }
[stages.a]
system = "Ours."
template = "Ours too. {{ case }} Answer as {{ schema }}"
confidence = true
schema = '{"properties": {"said": {"x-quote": "words"}, "code": {"x-list": "icd"}}}'
[stages.b]
template = "{{ case }} {{ schema | join('/') }}"
choices = ["yes", "no"]
choose = "likeliest"
"""
ENTRIES = ["A00.0 Cholera, classical", "R50 Fièvre"]


def stage_config_in(folder, text=FILE):
    (folder / "icd.csv").write_text('code,description\nA00.0,"Cholera, classical"\nR50,Fièvre\n')
    (folder / "stages.toml").write_text(text)
    return StageConfig(**dict(read_stage_file(folder / "stages.toml")), on_base={"a", "b"})


def sources(generation):
    return [(source.name, source.turn, source.text) for source in generation.sources]


def test_a_stage_quotes_the_case_and_inputs_and_stores_only_its_lists_hash(tmp_path):
    turns = [Message(role="assistant", content="Fever?"), Message(role="user", content=" No. ")]
    context = StageContext(turns, {"b": "A model's."}, {"a": "Pulse 80"})
    generation = resolve_generation(JobRequest(stage="a"), stage_config_in(tmp_path), context, False)
    assert sources(generation) == [("case", 1, " No. "), ("case", 0, "Fever?"), ("inputs.a", None, "Pulse 80")]
    assert generation.confidence and list(generation.lists) == ["icd"] and "Cholera" not in generation.model_dump_json()
    assert generation.messages[1].text.endswith(f"Answer as {generation.json_schema}")


def test_an_interviews_sources_say_who_spoke_and_a_question_needs_an_answer(tmp_path):
    said = [
        ("user", None, "A cough."),
        ("assistant", "model", "Any fever?"),
        ("user", None, "No."),
        ("tool", None, "37.0"),
        ("user", None, "Well, once."),
        ("assistant", "Dr Ito", "Any rash?"),
        ("assistant", "Dr Ito", "Any pain?"),
        ("user", None, "Yes."),
        ("assistant", "model", "Any blood?"),
        ("user", None, " "),
    ]
    turns = [Message(role=role, name=name, content=text) for role, name, text in said]
    found = resolve_generation(
        JobRequest(stage="a"), stage_config_in(tmp_path), StageContext(turns, inputs={"a": "Pulse 80"}), False
    )
    assert [(source.turn, source.speaker, source.answer) for source in found.quotable] == [
        *[(0, "patient", None), (2, "patient", None), (3, None, None), (4, "patient", None)],
        *[(7, "patient", None), (9, "patient", None), (None, None, None)],
        (1, "model", "No.\nWell, once."),
        (6, "interviewer", "Yes."),
    ]
    alone = resolve_generation(JobRequest(stage="a"), stage_config_in(tmp_path), StageContext(turns[:1]), False)
    assert alone.hashed_form["sources"] == [{"name": "case", "turn": 0, "text": "A cough."}]


def test_a_prompt_quotes_only_the_users_text(tmp_path):
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    for fields, found in (
        ({"prompt": "a"}, [("prompt", None, "a")]),
        ({"messages": turns}, [("messages", 1, "user"), ("messages", 3, "user")]),
    ):
        assert (
            sources(
                resolve_generation(
                    JobRequest(stage="a", schema=QUOTE, **fields), stage_config_in(tmp_path), StageContext(), False
                )
            )
            == found
        )


def test_a_stage_may_choose_the_likeliest_label_and_a_request_may_overrule_it(tmp_path):
    usual, greedy = (
        resolve_generation(
            JobRequest(stage="b", confidence=True, **fields), stage_config_in(tmp_path), StageContext("Ill?"), False
        )
        for fields in ({}, {"choose": "greedy"})
    )
    assert (usual.choose, greedy.choose, usual.confidence, usual.messages[0].text) == (
        "likeliest",
        None,
        None,
        "Ill? yes/no",
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"choose": "likeliest"}, "needs `choices`"),
        ({"choose": "likeliest", "choices": ["a"], "do_sample": True}, "rules out"),
        ({"confidence": True, "response_format": "text"}, "needs an output in JSON"),
        ({"confidence": True, "constrain": False}, "needs the grammar"),
        ({"schema": {"x-list": "other"}}, "names 'other'"),
    ],
)
def test_a_request_that_cannot_be_met_names_the_cause(tmp_path, fields, cause):
    with pytest.raises(JobError, match=cause):
        resolve_generation(
            JobRequest(stage="a", prompt="hi", **fields), stage_config_in(tmp_path), StageContext(), False
        )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{ icd =", "{ other =", "stages.a.schema: x-list names 'icd'"),
        ("icd.csv", "none.csv", "Cannot read"),
        ('choices = ["yes", "no"]', "", "stages.b.choose"),
        ('choose = "likeliest"', "confidence = true", "stages.b.confidence"),
        ("{{ case }} {{ schema |", "{{ schema |", "uses no input"),
    ],
)
def test_a_stage_file_that_cannot_be_used_names_the_cause(tmp_path, old, new, cause):
    with pytest.raises(SetupError, match=cause):
        stage_config_in(tmp_path, FILE.replace(old, new))
