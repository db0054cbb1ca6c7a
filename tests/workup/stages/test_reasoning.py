"""Whether a model reasons before it answers, and with what token budget."""

import json
from datetime import date

import pytest
from pydantic import ValidationError

from workup.errors import JobError
from workup.stages import Stage, StageConfig, StageContext, adapt_to_engine, resolve_generation
from workup.types import EngineInfo, JobRequest

ON, OFF = {"enable_thinking": True}, {"enable_thinking": False}
STAGE_CONFIG = StageConfig(
    chain=["a"],
    stages={"a": Stage(adapter="base", max_new_tokens=50, reasoning_effort="minimal"), "b": Stage(adapter="base")},
)


def generation(engine=None, **fields):
    info = EngineInfo.model_construct(**{"reasons": True, "compat": False} | (engine or {}))
    asked = JobRequest(**fields if "stage" in fields else {"stage": "base", "prompt": "hi", **fields})
    return adapt_to_engine(
        resolve_generation(asked, STAGE_CONFIG, StageContext("cough"), False),
        asked,
        STAGE_CONFIG,
        info,
        date(2001, 2, 3),
    )


@pytest.mark.parametrize(
    ("fields", "budget", "limit", "variables"),
    [
        ({}, None, 300, None),
        ({"response_format": "text"}, 2048, 2351, None),
        ({"response_format": "text", "chat_template_kwargs": OFF}, None, 300, OFF),
        ({"response_format": "text", "raw": True}, None, 300, None),
        ({"response_format": "text", "continue_final_message": True}, None, 300, None),
        ({"chat_template_kwargs": ON}, 2048, 2351, ON),
        ({"reasoning_effort": "none"}, 0, 300, OFF),
        ({"reasoning_effort": "low"}, 512, 815, ON),
        ({"reasoning_effort": "low", "max_new_tokens": 100}, 50, 100, ON),
        ({"reasoning_effort": 7, "max_new_tokens": "max"}, 7, None, ON),
        ({"stage": "a"}, 128, 181, ON),
        ({"stage": "a", "reasoning_effort": 0}, 0, 50, OFF),
        ({"stage": "a", "chat_template_kwargs": OFF}, None, 50, OFF),
        ({"stage": "b"}, None, 300, None),
    ],
)
def test_the_budget_and_the_limit(fields, budget, limit, variables):
    found = generation(**fields)
    assert (found.reasoning_tokens, found.max_new_tokens) == (budget, limit)
    assert json.loads(found.chat_template_kwargs or "null") == variables


@pytest.mark.parametrize(
    "fields", [{"response_format": "text"}, {"reasoning_effort": "none"}, {"chat_template_kwargs": ON}]
)
def test_on_a_model_that_cannot_think_a_request_keeps_its_hash(fields):
    asked = JobRequest(stage="base", prompt="hi", **fields)
    assert (
        generation({"reasons": False}, **fields).sha256
        == resolve_generation(asked, STAGE_CONFIG, StageContext(), False).sha256
    )


@pytest.mark.parametrize("fields", [{"reasoning_effort": "low"}, {"stage": "a"}])
def test_a_model_that_cannot_reason_refuses_a_reasoning_effort(fields):
    with pytest.raises(JobError, match="reasoning_effort"):
        generation({"reasons": False}, **fields)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"reasoning_effort": "much"}, "give none, minimal"),
        ({"reasoning_effort": True}, "give none, minimal"),
        ({"reasoning_effort": 16_385}, "to 16384"),
        ({"reasoning_effort": "low", "raw": True}, "opens a new turn"),
        ({"reasoning_effort": "low", "chat_template_kwargs": OFF}, "disagree"),
    ],
)
def test_a_request_that_cannot_be_met_names_the_cause(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        generation(**fields)


def test_the_date_and_held_calls_are_set_only_where_they_apply():
    tools = {"tools": [{"name": "wait"}], "response_format": "text"}
    assert (generation().today, generation({"template_has_date": True}).today) == (None, date(2001, 2, 3))
    assert generation(**tools).hold_calls and not generation({"vllm_version": "1"}, **tools).hold_calls
    assert not generation(**tools, constrain=False).hold_calls
