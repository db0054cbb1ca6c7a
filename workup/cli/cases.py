"""Reads a case file: plain text, or JSON that is a string, a list of messages, or the body of `POST /v1/workups`."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from workup.errors import SetupError
from workup.mistakes import explain
from workup.requests import WorkupRequest
from workup.stages import EXAMPLE_FOLDER
from workup.textfile import decode, read_text, tidy, unfenced

# A transcript may well open with "[doctor]".
_OPENS_AS_JSON = re.compile(r'\{\s*"|\[\s*\{|"(?:[^"\\\n]|\\.)*+"\Z')


def example_case(name: str | None) -> Path:
    cases = {path.stem: path for path in sorted((EXAMPLE_FOLDER / "cases").glob("*.json"))}
    if (chosen := (name or "diarrhoea").removesuffix(".json")) not in cases:
        raise SetupError(f"There is no example case {name}. Choose from: {', '.join(cases)}.")
    return cases[chosen]


def read_case(path: Path) -> WorkupRequest:
    """The path `-` is standard input."""
    name = "Standard input" if str(path) == "-" else str(path)
    text = unfenced(decode(name, sys.stdin.buffer.read()) if str(path) == "-" else read_text(path))
    if not text.strip():
        raise SetupError(f"{name} is empty. Put the case in it.")
    value: Any = text
    if path.suffix.lower() == ".json" or _OPENS_AS_JSON.match(text.strip()):
        try:
            value = json.loads(text)
        except json.JSONDecodeError as error:
            raise SetupError(f"{name}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}.") from None
        except (ValueError, RecursionError):
            raise SetupError(f"{name} holds JSON that is nested too deeply, or a number that is too long.") from None
    fields = {key.strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {"case": value}
    try:
        request = WorkupRequest.model_validate(fields)
    except ValidationError as error:
        raise SetupError(f"{name}: {explain(error)}.") from None
    request.inputs = {stage.strip().lower(): tidy(extra) for stage, extra in request.inputs.items()}
    if isinstance(request.case, str):
        request.case = tidy(request.case)
    else:
        for turn in request.case:
            turn.content = tidy(turn.content) if isinstance(turn.content, str) else turn.content
    return request


def read_inputs(given: list[str]) -> dict[str, str]:
    """Each is `STAGE=TEXT`, or `STAGE=@FILE`."""
    inputs = {}
    for each in given:
        stage, sign, text = each.partition("=")
        if not sign or (stage := stage.strip().lower()) in inputs:
            raise SetupError("--input takes STAGE=TEXT or STAGE=@FILE, once for a stage.")
        inputs[stage] = tidy(read_text(Path(text[1:])) if text.startswith("@") else text)
    return inputs
