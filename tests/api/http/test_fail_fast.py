"""A bad body costs a few errors, however many of its items are bad."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from workup.types import Generation, JobRequest
from workup_api.http import fail_fast
from workup_api.routes import ROUTERS

MODELS = [*dict.fromkeys(route.body for router in ROUTERS for route in router.routes if route.body), Generation]
MANY = 500


def values_with_many_errors(schema, definitions, seen=()):
    """For each list and dictionary in a JSON Schema, values that have many bad items at that place."""
    if (target := schema.get("$ref")) and target not in seen:
        yield from values_with_many_errors(definitions[target.rpartition("/")[2]], definitions, (*seen, target))
    for option in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from values_with_many_errors(option, definitions, seen)
    if schema.get("type") == "array":
        yield [None] * MANY
        yield from ([each] for each in values_with_many_errors(schema["items"], definitions, seen))
    if schema.get("type") == "object":
        yield {f"key {number}": None for number in range(MANY)}
        yield {f"key {number}": [None] for number in range(MANY)}
        members = {**schema.get("properties", {}), "any": schema.get("additionalProperties")}
        tag = {"type": members["type"]["const"]} if "const" in members.get("type", {}) else {}
        for name, member in members.items():
            for each in values_with_many_errors(member, definitions, seen) if isinstance(member, dict) else ():
                yield {**tag, name: each}


@pytest.mark.parametrize("model", MODELS)
def test_no_list_or_dictionary_of_any_body_gives_an_error_for_each_item(model):
    schema, counts = model.model_json_schema(), []
    for body in values_with_many_errors(schema, schema.get("$defs", {})):
        try:
            fail_fast.validate(model, body)
        except ValidationError as error:
            counts.append(error.error_count())
        except Exception as error:
            assert error.code == "unsupported_parameter"
    assert max(counts, default=0) < 2 * fail_fast.MAX_ERRORS


FIELDS = {
    "adapter_key": st.sampled_from(["pe", 3]),
    "schema": st.sampled_from([{"type": "object"}, []]),
    "stop": st.lists(st.sampled_from(["a", ""]), max_size=3),
    "messages": st.lists(st.sampled_from([{"role": "user", "content": "a"}, {"role": "user"}]), max_size=3),
}


@given(st.fixed_dictionaries({}, optional=FIELDS), st.sampled_from([0, 0, 1, MANY]))
def test_the_value_or_the_first_error_is_the_models_own(fields, unknown):
    body = {f"key {number}": 0 for number in range(unknown)} | fields

    def outcome(validate):
        try:
            return validate(body)
        except ValidationError as error:
            return error.errors(include_context=False)[0]

    assert outcome(lambda body: fail_fast.validate(JobRequest, body)) == outcome(JobRequest.model_validate)
