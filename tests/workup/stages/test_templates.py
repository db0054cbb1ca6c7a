import pytest

from workup.errors import JobError
from workup.stages import Stage, StageConfig, StageContext, resolve_generation
from workup.types import JobRequest

CONTEXT = StageContext(
    "Fever.",
    {"a": '{"title": "T", "items": ["x", "y"]}', "route": "urgent", "list": '[{"values":1}, "z"]'},
    {"a": "Seen.", "b": "Mine."},
)


def rendered(template):
    stage_config = StageConfig(chain=["b"], stages={"b": Stage(template=template)}, on_base={"b"})
    return resolve_generation(JobRequest(stage="b"), stage_config, CONTEXT, compat=False).messages[0].content


@pytest.mark.parametrize(
    "template, text",
    [
        ("{{ case }} {{ input }} {{ inputs.a }}", "Fever. Mine. Seen."),
        ("{{ a }}", CONTEXT.outputs["a"]),
        ("{{ a.title }}: {{ a.items | join(', ') }}", "T: x, y"),
        ("{{ a.absent | default('none') }}", "none"),
        ("{% if route == 'urgent' %}now{% endif %}{% if skipped %}never{% endif %}", "now"),
        ("{{ 'title' in a }} {{ 'absent' in a }} {{ 'urg' in route }}", "True False True"),
        ("{{ route | length }} {{ a | length }} {{ a.items | length }} {{ list | length }}", "6 35 2 2"),
        ("{{ a | truncate(12, true, leeway=0) }} {{ list | truncate(6, true, leeway=0) }}", '{"title":... [{"...'),
        ("{{ a | tojson }} {{ route | tojson }}", '{"items": ["x", "y"], "title": "T"} "urgent"'),
        ("{{ list }} {{ list[0].values }} {% for each in list[1:] %}{{ each }}{% endfor %}", '[{"values":1}, "z"] 1 z'),
        ("{% for name, value in a | items %}{{ name }} {% endfor %}{{ a['title'] }}", "title items T"),
        ("{{ route.upper() }} {{ route + '!' }} {{ route[:3] }} [{{ a.count }}]", "URGENT urgent! urg []"),
    ],
)
def test_a_template_draws_on_the_case_the_inputs_and_earlier_outputs(template, text):
    assert rendered(template) == text


def test_a_template_that_fails_quotes_no_text():
    with pytest.raises(JobError) as raised:
        rendered("{{ route.field }}")
    assert (raised.value.code, "urgent" in raised.value.message) == ("template_failed", False)
