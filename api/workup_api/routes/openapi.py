"""The OpenAPI document, made from the routes' types and docstrings."""

import inspect
import json
import re
from importlib.metadata import version
from typing import Any

from flask import Response, current_app
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from workup_api.http import IDEMPOTENCY_HEADER, Route, Router, errors
from workup_api.routes import samples

router = Router("Status")

_VARIABLE = re.compile(r"<(?:\w+:)?(\w+)>")
_PROBLEMS: dict[str, type[BaseModel]] = {
    "workup": errors.Problem,
    "plain": errors.PlainProblem,
    "openai": errors.OpenAIProblem,
}
_PARAMETER_DESCRIPTIONS = {
    "job_id": "The `id` that was returned when the job was submitted.",
    "workup_id": "The `id` that was returned when the work-up was submitted.",
    "group": "The `group` that the jobs were submitted with.",
    "name": "The name that the release was added under.",
    "key_name": "The name that the key was added under.",
    "identity": "A person's `identity`, from the list of people.",
    "sha256": "The SHA-256 of the piece, in hex.",
    "model": "A stage or `base`, optionally followed by `@RELEASE`.",
    IDEMPOTENCY_HEADER: "A unique string, such as a UUID. A request that is repeated with it runs only once.",
    "Last-Event-ID": "The id of the last event received, to resume the stream after it.",
}
_ROLE_NOTES = {
    "admin": " Needs an admin key.",
    "reviewer": " Needs a reviewer's key, or an admin's.",
    "auditor": " Needs an auditor's key, or an admin's.",
}
Schemas = dict[tuple[Any, JsonSchemaMode], Any]


@router.route("GET", "/openapi.json", access="open")
def get_openapi() -> Response:
    """Get this OpenAPI document."""
    if "openapi" not in current_app.extensions:
        routes = [view for view in current_app.view_functions.values() if isinstance(view, Route) and view.documented]
        current_app.extensions["openapi"] = json.dumps(_document(routes))
    return Response(current_app.extensions["openapi"], mimetype="application/json")


def _document(routes: list[Route]) -> dict[str, Any]:
    answers = [*_PROBLEMS.values(), *(route.returns for route in routes if route.returns)]
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(model, "serialization") for model in answers]
    models += [(route.body, "validation") for route in routes if route.body]
    schemas, shared = models_json_schema(models, ref_template="#/components/schemas/{model}")
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(_VARIABLE.sub(r"{\1}", route.path), {})[route.method.lower()] = _operation(route, schemas)
    about = "Language-model generation as durable, auditable jobs."
    return {
        "openapi": "3.1.0",
        "info": {"title": "Workup", "version": version("workup"), "description": about},
        "paths": paths,
        "components": {"schemas": shared["$defs"], "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, schemas: Schemas) -> dict[str, Any]:
    def content(
        model: type[BaseModel] | None, mode: JsonSchemaMode, media: str | tuple[str, ...] = "application/json"
    ) -> dict[str, Any]:
        if model is None:
            return {"content": {each: {} for each in ([media] if isinstance(media, str) else media)}}
        sample = samples.example_of(model, just_accepted=bool(route.creates))
        return {"content": {media: {"schema": schemas[model, mode], **({"example": sample} if sample else {})}}}

    description = re.sub(r"(?<!\n)\n(?!\n)", " ", inspect.getdoc(route.handler) or "")
    success = "202" if route.creates else "200"
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "tags": [route.tag],
        "summary": re.split(r"\.(?:\s|$)", description)[0],
        "description": description + _ROLE_NOTES.get(route.access, ""),
        "security": [] if route.access == "open" else [{"key": []}],
        "parameters": _parameters(route),
        "responses": {
            success: {"description": "Success", **content(route.returns, "serialization", route.media_type)},
            "401": {"description": "No key, or a wrong one", **content(_PROBLEMS[route.error_format], "serialization")},
            "default": {"description": "An error", **content(_PROBLEMS[route.error_format], "serialization")},
        },
    }
    if route.access == "open":
        del operation["responses"]["401"]
    if route.body_media_type:
        binary = {"type": "string", "format": "binary"}
        operation["requestBody"] = {"content": {route.body_media_type: {"schema": binary}}}
    return {**operation, "requestBody": content(route.body, "validation")} if route.body else operation


def _parameters(route: Route) -> list[dict[str, Any]]:
    text = {"type": "string"}
    found = [{"name": name, "in": "path", "required": True, "schema": text} for name in _VARIABLE.findall(route.path)]
    found += [{"name": name, "in": "header", "schema": text} for name in route.headers]
    found = [each | {"description": _PARAMETER_DESCRIPTIONS.get(str(each["name"]), "")} for each in found]
    query = route.query.model_json_schema() if route.query else {}
    for name, schema in query.get("properties", {}).items():
        required = {"required": True} if name in query.get("required", ()) else {}
        description = schema.get("description", "")
        found.append({"name": name, "in": "query", **required, "description": description, "schema": schema})
    return found
