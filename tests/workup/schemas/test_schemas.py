"""Which schemas are accepted, how the rest are refused, and that no success breaks its schema."""

import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import jsonschema
import pytest

from tests.support import DATA
from tests.support.engines import engine_that_writes, job, random_engine, run
from workup.errors import JobError
from workup.schemas import checker, grammar

ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"


def refusal(schema):
    with pytest.raises(JobError) as caught:
        grammar.build(job(format="json", json_schema=schema if isinstance(schema, str) else json.dumps(schema)))
    assert caught.value.code == "invalid_schema" and "\n" not in caught.value.message
    return caught.value.message


def doubling(keyword, levels=40):
    """Small as text, but each level holds the next one twice."""
    definitions = {f"d{level}": {keyword: [{"$ref": f"#/$defs/d{level + 1}"}] * 2} for level in range(levels)}
    return {"$defs": {**definitions, f"d{levels}": {"type": "string"}}, "$ref": "#/$defs/d0"}


def chained(links, place="$defs"):
    definitions = {f"{link}": {"items": {"$ref": f"#/{place}/{link + 1}"}} for link in range(links)}
    return {place: {**definitions, f"{links}": {}}, "$ref": f"#/{place}/0"}


def test_the_longest_chain_of_references_that_is_allowed_can_be_followed(mistral_tokenizer):
    assert engine_that_writes(mistral_tokenizer, "[[1]]").generate(job(schema=chained(149))).json == [[1]]


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "must be a JSON object"),
        pytest.param('{"items":' * 5000 + "{}" + "}" * 5000, "nested more than 32", id="deep"),
        ({"description": "x" * 70_000}, "larger than 65536 bytes"),
        ({"type": "text"}, "#/type"),
        ({"properties": {"a": {"maxLength": -1}}}, "#/properties/a/maxLength"),
        ({"$schema": 7}, "$schema must be a string"),
        ({"$ref": "#/$defs/absent"}, "absent"),
        ({"type": "string", "minLength": 5, "maxLength": 2}, "minLength"),
        ({"type": "string", "pattern": "("}, "regular expression"),
        ({"type": "string", "pattern": "((a{999}){999}){999}"}, "repeats written out"),
        ({"type": "string", "pattern": "(?x)((a{ 999 }){ 999 }){ 999 }"}, "verbose mode"),
        ({"properties": {"dose": {"pattern": "("}}}, "at #/properties/dose, a pattern"),
        ({"properties": {"grades": {"propertyNames": {"enum": [1, 2]}}}}, "at #/properties/grades, propertyNames"),
        ({"properties": {"a": {"items": {"type": "number", "multipleOf": 1e-30}}}}, "at #/properties/a/items, "),
        ({"pattern": "((a{999}[])]){999}[])]){999}"}, "repeats written out"),
        ({"pattern": "(a{999}[[:alpha:])]){999}"}, "POSIX"),
        ({"pattern": "[" * 20_000}, "regular expression"),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "enum": [{"a": 1}, {"a": 1}]}, "#/enum"),
        ({"properties": dict.fromkeys(map(str, range(1001)), True)}, "more than 1000"),
        ({"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(40)]}, "too large"),
        (chained(200), "600 levels"),
        (chained(1300, "default"), "600 levels"),
    ],
)
def test_a_schema_that_cannot_be_used_is_refused_with_the_cause(schema, cause):
    assert cause in refusal(schema)


def test_a_remote_reference_is_refused_and_never_fetched():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            schema = {"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"}
            assert "nothing is fetched" in refusal(schema)
            with pytest.raises(JobError):
                checker.SchemaChecker(json.dumps(schema), 2).violation({})
        finally:
            server.shutdown()
    assert not asked


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": "^((?=a)a|aa)+$"}, "a" * 80 + "b"),
        ({"patternProperties": {"^((?=a)a|aa)+$": {}}}, {"a" * 80 + "b": 1}),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "items": {"$ref": "#"}, "pattern": "^((?=a)a|aa)+$"},
            ["a" * 80 + "b"],
        ),
        (doubling("allOf"), "a"),
        ({"$ref": "#"}, {}),
    ],
    ids=["pattern", "key", "through-the-root", "doubling", "circle"],
)
def test_a_check_that_would_never_end_fails_the_job(schema, value, monkeypatch):
    monkeypatch.setattr(checker, "BASE_STEPS", 2000)
    with pytest.raises(JobError, match="takes too many steps"):
        checker.SchemaChecker(json.dumps(schema), 100).violation(value)


@pytest.mark.parametrize(
    ("keywords", "good", "bad"),
    [
        ({"uniqueItems": True}, [1, True], [{"a": 1}, {"a": 1.0}]),
        ({"not": {"const": "none"}}, "some", "none"),
        ({"oneOf": [{"type": "integer"}, {"minimum": 5}]}, 1, 7),
        ({"contains": {"const": 1}}, [2, 1], [2]),
        ({"if": {"required": ["x"]}, "then": {"required": ["y"]}}, {"x": 1, "y": 2}, {"x": 1}),
        ({"dependentRequired": {"x": ["y"]}}, {"y": 1}, {"x": 1}),
        ({"propertyNames": {"not": {"const": "y"}}}, {"x": 1}, {"y": 1}),
        ({"pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "type": "string"}, "12.5", "-."),
        ({"pattern": ZOD_EMAIL, "type": "string"}, "a.b@example.org", "a..b@example.org"),
        ({"pattern": r"^(\w)\1\b", "type": "string"}, "aa", "ab"),
        ({"pattern": r"^[\w-.]+(?<!\.)$", "type": "string"}, "a-b.c", "a-b."),
        ({"format": "ipv4network", "type": "string"}, "10.0.0.0/8", "ten"),
        ({"type": "string", "format": "date"}, "2024-02-29", "2023-02-29"),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
def test_what_the_grammar_cannot_enforce_is_checked_afterwards(mistral_tokenizer, keywords, good, bad):
    generation = job(schema={"type": "object", "properties": {"a": keywords}})
    assert engine_that_writes(mistral_tokenizer, json.dumps({"a": good})).generate(generation).json == {"a": good}
    with pytest.raises(JobError, match="breaks the schema at #/properties/a/") as caught:
        engine_that_writes(mistral_tokenizer, json.dumps({"a": bad})).generate(generation)
    assert caught.value.code == "schema_violation"


@pytest.mark.parametrize(
    ("unit", "good", "bad"), [(0.1, 37.3, 37.35), (0.01, 19.99, 19.999), (0.05, 0.35, 0.36), (3, 3 * 10**30, 10**30)]
)
def test_multiples_are_judged_as_they_are_written(mistral_tokenizer, unit, good, bad):
    schema = {"properties": {"t": {"multipleOf": unit}}}
    assert engine_that_writes(mistral_tokenizer, json.dumps({"t": good})).generate(job(schema=schema)).json == {
        "t": good
    }
    assert checker.SchemaChecker(json.dumps(schema), 9).violation({"t": bad}) == "#/properties/t/multipleOf"


def test_a_maps_keys_are_held_to_their_list_in_any_order(mistral_tokenizer):
    sides = {"type": "object", "propertyNames": {"enum": ["left", "right"]}, "additionalProperties": {"enum": [1, 2]}}
    for wanted in {"left": 1, "right": 2}, {"right": 2, "left": 1}, {}:
        assert engine_that_writes(mistral_tokenizer, json.dumps(wanted)).generate(job(schema=sides)).json == wanted
    assert set(engine_that_writes(mistral_tokenizer, '{"lower": 1}').generate(job(schema=sides)).json) <= {
        "left",
        "right",
    }


def test_a_verdict_does_not_depend_on_the_clock(monkeypatch):
    ticks = itertools.count(step=1000)
    for clock in ("thread_time", "process_time", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: next(ticks))
    assert (
        checker.SchemaChecker('{"items": {"pattern": "^(a|aa)+$"}}', 9).violation(["a", "a" * 80 + "b"])
        == "#/items/pattern"
    )


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (
            {"properties": {f"finding{n}": {"type": "boolean"} for n in range(700)}},
            {"finding3": True, "finding650": False},
        ),
        ({"anyOf": [{"type": "object", "properties": {f"k{n}": {"type": "string"}}} for n in range(490)]}, {"k3": "a"}),
    ],
    ids=["booleans", "forks"],
)
def test_a_schema_that_is_accepted_runs_however_wide(mistral_tokenizer, schema, value):
    assert engine_that_writes(mistral_tokenizer, json.dumps(value)).generate(job(schema=schema)).json == value


def test_a_violation_names_no_key_or_value_of_the_output():
    schema = {"additionalProperties": {"patternProperties": {"^s": {"type": "integer"}}}}
    path = checker.SchemaChecker(json.dumps(schema), 50).violation({"secret": {"secret": "secret"}})
    assert path == "#/additionalProperties/patternProperties/^s/type"


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the sample of JSONSchemaBench")
def test_real_schemas_are_accepted_and_no_success_breaks_one(mistral_tokenizer):
    engine, accepted, successes = random_engine(mistral_tokenizer), 0, 0
    for file in sorted(DATA.glob("schemas/*/*.json")):
        schema = json.loads(file.read_bytes())
        generation = job(schema=schema, on_limit="close", do_sample=True, temperature=1, max_new_tokens=200)
        try:
            last = run(engine, generation)[0][-1]
        except JobError as error:
            assert error.message.startswith("The schema cannot be used: ")
            continue
        accepted += 1
        if last.result:
            successes += 1
            jsonschema.validate(json.loads(last.result.text), schema)
    assert accepted >= 72 and successes >= 40
