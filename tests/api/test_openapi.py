import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openapi_spec_validator import validate
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance


def test_the_document_is_valid_and_made_from_the_types(live):
    document = live.http.get("/openapi.json").json()
    validate(document)
    assert document["components"]["schemas"]["JobRequest"]["properties"]["seed"]["default"] == 42


def test_generated_requests_meet_no_server_error_and_answers_fit_the_document(idle):
    schema = schemathesis.openapi.from_dict(idle.http.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 25
    for operation in operations:
        modes = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

        @settings(max_examples=12 if operation.body else 3, suppress_health_check=list(HealthCheck))
        @given(modes)
        def try_out(case):
            response = case.call(base_url=idle.url)
            if not (response.status_code == 503 and b"No worker" in response.content):
                checks = [not_a_server_error, content_type_conformance, response_schema_conformance]
                case.validate_response(response, checks=checks)

        try_out()
    assert "request_crashed" not in idle.logs()
