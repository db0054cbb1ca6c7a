"""Reads a request's body and query into types. A refusal names the field and the cause, and quotes no value."""

from typing import Any, NoReturn, TypeVar

from flask import g, request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import RequestEntityTooLarge

from workup.errors import WorkupError, field_errors
from workup.types import NotJson, strict_json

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
        g.sent = strict_json.loads(data or "{}")
    except NotJson as error:
        refuse(*error.path, because=str(error))
    return validate(model, g.sent)


def validate(model: type[Model], value: Any, part: str = "body") -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        found = field_errors(error)[:_MOST_ERRORS]
    raise Invalid([FieldError(**each | {"loc": [part, *each["loc"]]}) for each in found])
