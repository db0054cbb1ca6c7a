"""Static files for the console and the API reference. They hold no data, so they need no key."""

from pathlib import Path

from flask import Response, jsonify, send_from_directory

from workup.stages import EXAMPLE_FOLDER
from workup.types import read_json
from workup_api.http import Router

router = Router("Console")

_FOLDER = Path(__file__).parents[1] / "console"
_STATIC = {"access": "open", "documented": False}


@router.route("GET", "/", **_STATIC)
def console() -> Response:
    return static_file("index.html")


@router.route("GET", "/docs", **_STATIC)
def reference() -> Response:
    return static_file("docs.html")


@router.route("GET", "/docs/", **_STATIC)
def reference_with_slash() -> Response:
    """The page uses relative URLs, so it needs the path without a slash. A relative redirect works behind a proxy."""
    return Response(status=308, headers={"Location": "../docs"})


@router.route("GET", "/console/examples.json", **_STATIC)
def list_examples() -> Response:
    files = sorted((EXAMPLE_FOLDER / "cases").glob("*.json"))
    return jsonify(items=[{"name": file.stem, "inputs": {}, **read_json(file)} for file in files])


@router.route("GET", "/console/<path:name>", **_STATIC)
def static_file(name: str) -> Response:
    return send_from_directory(_FOLDER, name)
