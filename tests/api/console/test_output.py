"""The modules that read a stream and lay out an output, run in the browser on inputs that no tiny model writes."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)
READ_EVERY_PREFIX = """async (text) => {
  const { parsePartialJson, indentJson, RawNumber } = await import("/console/output/json.js");
  const plain = (_, v) => (v instanceof Map ? Object.fromEntries(v) : v instanceof RawNumber ? Number(v.text) : v);
  const prefixes = [...text].map((_, end, all) => all.slice(0, end + 1).join(""));
  return [prefixes.map((prefix) => JSON.stringify(parsePartialJson(prefix), plain)), indentJson(text)];
}"""
RENDER_OUTPUT = """async ([text, schema, cut]) => {
  const { parsePartialJson } = await import("/console/output/json.js");
  const { renderOutput } = await import("/console/output/render.js");
  document.querySelector("main").replaceChildren(renderOutput(parsePartialJson(text), schema, cut));
}"""


@pytest.fixture
def page(live, visit):
    page = visit(live, "/#/nowhere")
    expect(page.locator("h1")).to_have_text("Not found")
    return page


def is_prefix_of(part, whole):
    """Whether `part` is a prefix of `whole`. A number's digits may be still to come."""
    if isinstance(whole, dict):
        return all(is_prefix_of(value, whole[name]) for name, value in part.items())
    if isinstance(whole, list):
        return len(part) <= len(whole) and all(map(is_prefix_of, part, whole))
    return whole.startswith(part) if isinstance(whole, str) else part is whole or type(whole) in (int, float)


def test_every_prefix_of_any_json_reads_as_a_beginning_of_it(page):
    @settings(max_examples=60)
    @given(st.lists(VALUES, max_size=3), st.booleans(), st.sampled_from([None, 1]))
    @example([{"__proto__": 'a\\u00"\n😀', "": [[], {}]}, "\\\\u12"], True, None)
    def check(value, escape, indent):
        prefixes, indented = page.evaluate(READ_EVERY_PREFIX, json.dumps(value, ensure_ascii=escape, indent=indent))
        assert all(is_prefix_of(json.loads(prefix), value) for prefix in prefixes)
        assert json.loads(prefixes[-1]) == json.loads(indented) == value

    check()


def test_any_schema_gives_its_titles_and_descriptions_and_ranks_what_it_calls_ranked(page):
    cause = {"type": "object", "title": "Cause", "properties": {"p": {"title": "Probability"}}}
    schema = {
        "$defs": {"cause": cause},
        "properties": {
            "causes": {
                "title": "Root causes",
                "description": "Likeliest first.",
                "anyOf": [{"type": "array", "items": {"$ref": "#/$defs/cause"}}, {"type": "null"}],
            },
            "labs": {"additionalProperties": {"title": "Value"}},
        },
    }
    text = """{"causes": [{"name": "Leak", "p": 0.50}, {"against": "Dry floor"}], "labs": {"pH": 7.40, "2": null,
        "1": 12345678901234567890}, "partsNeeded": ["seal"], "is_urgent": false, "notes": []}"""
    page.evaluate(RENDER_OUTPUT, [text, schema])
    assert page.locator("main").inner_text().replace("\n\n", "\n").split("\n") == [
        *("Root causes", "Likeliest first.", "Leak", "Probability", "0.50", "Against", "Dry floor"),
        *("Labs", "pH", "7.40", "2", "Not given", "1", "12345678901234567890"),
        *("Parts needed", "seal", "Is urgent", "No", "Notes", "None"),
    ]
    expect(page.locator("main ol > li")).to_have_count(2)
    expect(page.locator("main ul > li")).to_have_text(["seal"])


def test_each_cut_value_is_marked_where_it_stands(page):
    value = {"mg/day": 12, "whole": "a", "drugs": [{"name": "b"}, {"name": "c", "dose": "1"}], "no~ne": []}
    page.evaluate(RENDER_OUTPUT, [json.dumps(value), None, ["/mg~1day", "/drugs", "/drugs/1/name", "/no~0ne"]])
    assert [line for line in page.locator("main").inner_text().split("\n") if line] == [
        *("Mg/day", "12Cut here", "Whole", "a", "Drugs", "b", "cCut here", "Dose", "1", "List cut here"),
        *("No~ne", "None", "List cut here"),
    ]


def test_a_field_that_one_side_of_a_comparison_lacks_does_not_read_as_a_denied_symptom(page):
    results = [{"json": value, "text": json.dumps(value)} for value in ({"fever": "present"}, {})]
    job = {"stage": "hpi", "status": "succeeded", "text_state": "kept"}
    jobs = [job | {"result": result, "receipt": {"output_sha256": result["text"]}} for result in results]
    script = """async (jobs) => {
      const { comparisonCard } = await import("/console/components/comparison-card.js");
      document.querySelector("main").replaceChildren(comparisonCard("Case", jobs, ["A", "B"], String));
    }"""
    page.evaluate(script, jobs)
    cells = page.get_by_role("row", name="Fever").locator("td")
    assert cells.all_text_contents() == ["present", "Not in this output"]


# The base, my edit, their edit, the merged value and the conflicts.
MERGES = [
    ({"a": 1, "b": 1, "c": 1}, {"a": 2, "b": 1}, {"a": 1, "b": 3, "c": 1, "d": 4}, {"a": 2, "b": 3, "d": 4}, []),
    ({"a": {"b": 1}}, {"a": {"b": 2}}, {"a": {"b": 3}}, {"a": {"b": 2}}, [["a", "b"]]),
    (["a", "b", "c"], ["a", "b", "C"], ["b", "a", "c"], ["b", "a", "C"], []),
    (["a", "b"], ["a", "B"], ["b"], ["a", "B"], [[]]),
    ([{"q": "a", "s": 0}], [{"q": "a", "s": 1}], [{"q": "b", "s": 0}], [{"q": "a", "s": 1}], [[]]),
]


def test_two_edits_are_merged_by_field_and_by_whole_item(page):
    script = """async (texts) => {
      const { parseCompleteJson, stringifyJson } = await import("/console/output/json.js");
      const { value, conflicts } = (await import("/console/output/merge.js")).merge(...texts.map(parseCompleteJson));
      return [JSON.parse(stringifyJson(value)), conflicts];
    }"""
    for *sides, merged, conflicts in MERGES:
        assert page.evaluate(script, [json.dumps(each) for each in sides]) == [merged, conflicts]


def test_a_broken_stream_is_resumed_from_its_last_whole_event(page):
    bodies = [
        'id: 1\nevent: text\ndata: {"text": "a"}\n\n: alive\n\nid: 2\nevent: text\ndata: {"te',
        'id: 2\nevent: text\ndata: {"text": "b"}\n\nid: 3\nevent: end\ndata: {}\n\n',
    ]
    resumed_from = []

    def answer(route):
        resumed_from.append(route.request.headers.get("last-event-id"))
        route.fulfill(body=bodies.pop(0), content_type="text/event-stream")

    page.route("**/events", answer)
    pieces = page.evaluate("""async () => {
      const { followEvents } = await import("/console/core/event-stream.js");
      const pieces = [];
      await followEvents("events", { text: ({ text }) => pieces.push(text) }, new AbortController().signal);
      return pieces;
    }""")
    assert (pieces, resumed_from) == (["a", "b"], [None, "1"])
