"""Reads a case file: plain text, or JSON that is a string, a list of messages or parts, or a work-up's request body."""

import re
import sys
from pathlib import Path

from pydantic import ValidationError

from workup.client.attachments import is_binary_attachment
from workup.errors import SetupError, explain_validation_error
from workup.stages import EXAMPLE_FOLDER
from workup.system import normalize_text, not_text_error, read_text, strip_code_fence
from workup.types import NotJson, WorkupRequest, strict_json

# A bracket alone does not mean JSON, since a transcript may start with "[doctor]".
_OPENS_AS_JSON = re.compile(r'\{\s*"|\[\s*\{|"(?:[^"\\\n]|\\.)*+"\Z')


def example_case(name: str | None) -> Path:
    cases = {path.stem: path for path in sorted((EXAMPLE_FOLDER / "cases").glob("*.json"))}
    if (chosen := (name or "diarrhoea").removesuffix(".json")) not in cases:
        raise SetupError(f"There is no example case {name}. Choose from: {', '.join(cases)}.")
    return cases[chosen]


def read_case(path: Path, encoding: str | None = None) -> WorkupRequest:
    """The path `-` is standard input."""
    name = "Standard input" if str(path) == "-" else str(path)
    if is_binary_attachment(path):
        raise SetupError(f"{name} is not text, by its suffix. Give it with --attach.")
    text = strip_code_fence(read_text(name, sys.stdin.buffer.read if str(path) == "-" else None, encoding=encoding))
    if not text.strip():
        raise SetupError(f"{name} is empty. Put the case in it.")
    if text.startswith("{\\rtf"):
        raise not_text_error(name, "it is rich text (RTF)")
    is_json = path.suffix.lower() == ".json" or _OPENS_AS_JSON.match(text.strip())
    try:
        value = strict_json.loads(text) if is_json else text
        fields = value if isinstance(value, dict) else {"case": value}
        request = WorkupRequest.model_validate({key.strip().lower(): item for key, item in fields.items()})
    except NotJson as error:
        raise SetupError(f"{name}: {error}.") from None
    except ValidationError as error:
        raise SetupError(f"{name}: {explain_validation_error(error)}") from None
    request.inputs = {stage.strip().lower(): normalize_text(extra) for stage, extra in request.inputs.items()}
    if isinstance(request.case, str):
        request.case = normalize_text(request.case)
    else:
        for turn in request.case:
            turn.content = normalize_text(turn.content) if isinstance(turn.content, str) else turn.content
            for part in turn.content if isinstance(turn.content, list) and turn.media else ():
                if part["type"] == "text":
                    part["text"] = normalize_text(part["text"])
    return request


def read_inputs(given: list[str], encoding: str | None = None) -> dict[str, str]:
    """Parses the values of `--input`, each of which is `STAGE=TEXT` or `STAGE=@FILE`."""
    inputs = {}
    for each in given:
        stage, sign, text = each.partition("=")
        if not sign or (stage := stage.strip().lower()) in inputs:
            raise SetupError("--input takes STAGE=TEXT or STAGE=@FILE, once for a stage.")
        inputs[stage] = normalize_text(read_text(Path(text[1:]), encoding=encoding) if text.startswith("@") else text)
    return inputs
