"""Reads a request's body and query into types. A refusal names the field and the cause, and quotes no value."""

import json
import math
from typing import Any, NoReturn, TypeVar

from flask import g, request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import RequestEntityTooLarge

from workup import limits
from workup.errors import WorkupError

Model = TypeVar("Model", bound=BaseModel)

_MOST_ERRORS = 20


class FieldError(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class Invalid(WorkupError):
    """A 422."""

    def __init__(self, fields: list[FieldError], code: str = "invalid_request") -> None:
        named = (f"{'.'.join(map(str, field.loc[1:])) or field.loc[0]}: {field.msg}" for field in fields)
        super().__init__(code, "; ".join(named))
        self.fields = fields


def refuse(*place: str | int, because: str, code: str = "invalid_request") -> NoReturn:
    """Refuses a field of the body."""
    raise Invalid([FieldError(loc=["body", *place], msg=because, type="value_error")], code)


def query(model: type[Model]) -> Model:
    return validate(model, {name: value for name, value in request.args.items() if value}, "query")


def body(model: type[Model]) -> Model:
    """An empty body is an empty object. The parsed body stays in `g.sent`."""
    if len(data := request.get_data()) == request.max_content_length:
        raise RequestEntityTooLarge
    try:
        g.sent = json.loads(data or "{}")
    except json.JSONDecodeError as error:
        refuse(because=f"not JSON: {error.msg} (line {error.lineno}, column {error.colno})")
    except ValueError:
        refuse(because="not JSON in UTF-8, or it holds a number of thousands of digits")
    except RecursionError:
        _refuse_depth()
    _check(g.sent, ())
    return validate(model, g.sent)


def validate(model: type[Model], value: Any, part: str = "body") -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        found = error.errors(include_url=False, include_input=False, include_context=False)[:_MOST_ERRORS]
    raise Invalid(
        [
            FieldError(loc=[part, *each["loc"]], msg=each["msg"].removeprefix("Value error, "), type=each["type"])
            for each in found
        ]
    )


def _check(value: Any, place: tuple[str | int, ...]) -> None:
    """Python reads more than JSON allows, and more than can be hashed or stored."""
    if len(place) > limits.BODY_DEPTH:
        _refuse_depth()
    if isinstance(value, dict):
        for name, item in value.items():
            _check(name, place)
            _check(item, (*place, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check(item, (*place, index))
    elif isinstance(value, float) and not math.isfinite(value):
        refuse(*place, because="NaN and infinity are not JSON numbers")
    elif isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            refuse(*place, because="holds half of a surrogate pair, which is not text")


def _refuse_depth() -> NoReturn:
    refuse(because=f"nested more than {limits.BODY_DEPTH} levels deep")
