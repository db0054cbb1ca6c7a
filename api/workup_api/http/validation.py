"""Reads a request's body and query into types. A refusal names the field and the cause, and quotes no value."""

import math
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from flask import current_app, g, request
from pydantic import BaseModel, Field, ValidationError, field_validator
from werkzeug.exceptions import RequestEntityTooLarge

from workup.errors import WorkupError, field_errors
from workup.types import MediaPart, NotJson, strict_json
from workup_api.http import fail_fast

Model = TypeVar("Model", bound=BaseModel)

# An error's `loc` repeats at most this many characters of a key.
_KEY_LENGTH = 200
# An allowance for tools that break base64 into lines or escape its slashes.
_BASE64_OVERHEAD = 1.06
# The characters that begin a JSON value, and how many a body of the usual size may have. Base64 contains none of them.
_USUAL_BODY_BYTES = 2_000_000
_VALUE_LIMITS = (b",", "commas", 1_000_000), (b"[{:", "colons and opening brackets", 200_000)


class FieldError(BaseModel):
    loc: list[str | int] = Field(description="The path to the field, starting with `body` or `query`.")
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


class BodyTooLarge(WorkupError):
    """Responds with status 413."""

    def __init__(self, body_bytes: int, media_bytes: int | None = None) -> None:
        limit = f"{body_bytes} bytes"
        if media_bytes is not None:
            limit = f"its limit of {limit} of text beside {media_bytes} bytes of media"
        super().__init__("body_too_large", f"The body is over {limit}.")
        self.limits = BodyLimits(body_bytes=body_bytes, media_bytes=media_bytes)


class InvalidRequest(WorkupError):
    """Responds with status 422."""

    def __init__(self, fields: list[FieldError], code: str = "invalid_request") -> None:
        named = (f"{'.'.join(map(str, field.loc[1:])) or field.loc[0]}: {field.msg}" for field in fields)
        super().__init__(code, "; ".join(named))
        self.fields = fields


def refuse_field(*place: str | int, because: str, code: str = "invalid_request") -> NoReturn:
    """Refuses a field of the body."""
    raise InvalidRequest([FieldError(loc=["body", *place], msg=because, type="value_error")], code)


def parse_query(model: type[Model]) -> Model:
    return validate(model, {name: value for name, value in request.args.items() if value}, "query")


def parse_body(
    model: type[Model],
    body_limit_factor: int,
    value_limit_factor: int,
    media: Callable[[Model], list[MediaPart]] | None,
) -> Model:
    """An empty body is an empty object. The parsed body stays in `g.sent`."""
    one_body, for_media = current_app.config["MAX_CONTENT_LENGTH"], current_app.config["MAX_MEDIA_BYTES"]
    limit_bytes = body_limit_factor * one_body
    too_large = BodyTooLarge(limit_bytes, for_media if media else None)
    data = read_body(limit_bytes + (round(for_media * 4 / 3 * _BASE64_OVERHEAD) if media else 0), too_large)
    # A body with more escapes than this would fail the last check below, and escapes are slow to hash.
    if data.count(b"\\") > limit_bytes + (_BASE64_OVERHEAD - 1) * len(data):
        raise BodyTooLarge(limit_bytes)
    _count_values(data, value_limit_factor * math.ceil(one_body / _USUAL_BODY_BYTES), too_large)
    try:
        g.sent = strict_json.loads(data or "{}")
    except NotJson as error:
        if len(data) > limit_bytes:
            raise too_large from None
        refuse_field(*error.path, because=str(error))
    parsed = validate(model, g.sent)
    if media and len(data) > limit_bytes:
        carried = sum(len(each.payload) for each in media(parsed))
        if len(data) - _BASE64_OVERHEAD * carried > limit_bytes:
            raise too_large if carried else BodyTooLarge(limit_bytes)
    return parsed


def _count_values(data: bytes, scale: int, too_large: BodyTooLarge) -> None:
    """Parsing JSON blocks every other thread, and its time and memory grow with the number of values."""
    for characters, name, limit in _VALUE_LIMITS:
        if sum(map(data.count, characters)) > scale * limit:
            too_large.message = f"The body has over {scale * limit} {name}. Send less, or raise WORKUP_MAX_BODY_BYTES."
            raise too_large


def read_body(limit_bytes: int, too_large: BodyTooLarge) -> bytes:
    # Werkzeug silently truncates a chunked body at this length, so one extra byte shows that it was too long.
    request.max_content_length = limit_bytes + 1
    try:
        data = request.get_data()
    except RequestEntityTooLarge:
        raise too_large from None
    if len(data) > limit_bytes:
        raise too_large
    return data


def validate(model: type[Model], value: Any, part: str = "body") -> Model:
    try:
        return fail_fast.validate(model, value)
    except ValidationError as error:
        found = field_errors(error)[: fail_fast.MAX_ERRORS]
    raise InvalidRequest([FieldError(**each | {"loc": [part, *each["loc"]]}) for each in found])
