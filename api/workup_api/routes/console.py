"""The console and the API reference: static files, open to all, since they hold no data and ask for the key."""

from pathlib import Path

from flask import Response, send_from_directory
from pydantic import BaseModel

from workup.requests import Case, WorkupRequest
from workup.stages import EXAMPLE_FOLDER
from workup_api.routing import Router

router = Router("Console")

_FOLDER = Path(__file__).parents[1] / "console"
_STATIC = {"access": "open", "listed": False}


class Example(BaseModel):
    name: str
    case: Case
    inputs: dict[str, str]


class Examples(BaseModel):
    items: list[Example]


@router.route("GET", "/", **_STATIC)
def console() -> Response:
    return static_file("index.html")


@router.route("GET", "/docs", **_STATIC)
def reference() -> Response:
    return static_file("docs.html")


@router.route("GET", "/console/examples.json", **_STATIC)
def list_examples() -> Examples:
    files = sorted((EXAMPLE_FOLDER / "cases").glob("*.json"))
    cases = {file.stem: WorkupRequest.model_validate_json(file.read_bytes()) for file in files}
    return Examples(items=[Example(name=name, case=each.case, inputs=each.inputs) for name, each in cases.items()])


@router.route("GET", "/console/<path:name>", **_STATIC)
def static_file(name: str) -> Response:
    return send_from_directory(_FOLDER, name)
