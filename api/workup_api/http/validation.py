"""Reads a request's body and query into types. A refusal names the field and the cause, and quotes no value."""

import math
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from flask import current_app, g, request
from pydantic import BaseModel, Field, ValidationError, field_validator
from werkzeug.exceptions import RequestEntityTooLarge

from workup.errors import WorkupError, field_errors
from workup.types import Medium, NotJson, strict_json
from workup_api.http import fail_fast

Model = TypeVar("Model", bound=BaseModel)

# Of a key that an error's `loc` repeats.
_KEY_LENGTH = 200
# Some tools break base64 into lines, or escape its slashes.
_ESCAPED = 1.06
# The characters that begin a value, and how many a body of the usual limit may have. Base64 has none of them.
_USUAL_BODY_BYTES = 2_000_000
_MARKS = (b",", "commas", 1_000_000), (b"[{:", "colons and opening brackets", 200_000)


class FieldError(BaseModel):
    loc: list[str | int]
    msg: str
    type: str
    ctx: dict[str, int | float | str] = Field(
        default={},
        exclude_if=lambda value: not value,
        description="The rule that was broken, if it has a value: `ge`, `gt`, `le`, `lt`, `min_length`, `max_length`, "
        "`max_bytes`, `pattern` or `expected`.",
    )

    @field_validator("loc")
    @classmethod
    def _short(cls, loc: list[str | int]) -> list[str | int]:
        return [step[:_KEY_LENGTH] if isinstance(step, str) else step for step in loc]


class BodyLimits(BaseModel):
    body_bytes: int = Field(description="The limit on the body, not counting its media.")
    media_bytes: int | None = Field(description="The limit on its media, decoded. Null if media are not the cause.")


class TooLarge(WorkupError):
    """A 413."""

    def __init__(self, body_bytes: int, media_bytes: int | None = None) -> None:
        limit = f"{body_bytes} bytes"
        if media_bytes is not None:
            limit = f"its limit of {limit} of text beside {media_bytes} bytes of media"
        super().__init__("body_too_large", f"The body is over {limit}.")
        self.limits = BodyLimits(body_bytes=body_bytes, media_bytes=media_bytes)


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


def body(model: type[Model], bodies: int, values: int, media: Callable[[Model], list[Medium]] | None) -> Model:
    """An empty body is an empty object. The parsed body stays in `g.sent`."""
    one_body, for_media = current_app.config["MAX_CONTENT_LENGTH"], current_app.config["MAX_MEDIA_BYTES"]
    most = bodies * one_body
    too_large = TooLarge(most, for_media if media else None)
    data = raw_body(most + (round(for_media * 4 / 3 * _ESCAPED) if media else 0), too_large)
    # More escapes than this cannot pass the last check below, and they are slow to hash.
    if data.count(b"\\") > most + (_ESCAPED - 1) * len(data):
        raise TooLarge(most)
    _count_values(data, values * math.ceil(one_body / _USUAL_BODY_BYTES), too_large)
    try:
        g.sent = strict_json.loads(data or "{}")
    except NotJson as error:
        if len(data) > most:
            raise too_large from None
        refuse(*error.path, because=str(error))
    asked = validate(model, g.sent)
    if media and len(data) > most:
        carried = sum(len(each.payload) for each in media(asked))
        if len(data) - _ESCAPED * carried > most:
            raise too_large if carried else TooLarge(most)
    return asked


def _count_values(data: bytes, scale: int, too_large: TooLarge) -> None:
    """No other thread runs while JSON is parsed, and the time and memory that this takes grow with its values."""
    for marks, name, most in _MARKS:
        if sum(map(data.count, marks)) > scale * most:
            too_large.message = f"The body has over {scale * most} {name}. Send less, or raise WORKUP_MAX_BODY_BYTES."
            raise too_large


def raw_body(most: int, too_large: TooLarge) -> bytes:
    # Werkzeug cuts a chunked body at this length without a word, so one byte more shows that it was too long.
    request.max_content_length = most + 1
    try:
        data = request.get_data()
    except RequestEntityTooLarge:
        raise too_large from None
    if len(data) > most:
        raise too_large
    return data


def validate(model: type[Model], value: Any, part: str = "body") -> Model:
    try:
        return fail_fast.validate(model, value)
    except ValidationError as error:
        found = field_errors(error)[: fail_fast.MOST_ERRORS]
    raise Invalid([FieldError(**each | {"loc": [part, *each["loc"]]}) for each in found])
