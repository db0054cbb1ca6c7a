"""Turns an error into a response, in the error format of the route that was called."""

import errno

import structlog
from flask import Response, request
from pydantic import BaseModel, Field
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from workup.broker import RedisError
from workup.db import DatabaseUnavailable, KeyUnavailable
from workup.db.errors import disk_full_error
from workup.errors import WorkupError
from workup_api.http.router import IDEMPOTENCY_HEADER, as_json, current_route
from workup_api.http.validation import BodyLimits, BodyTooLarge, FieldError, InvalidRequest

log = structlog.get_logger()

# Any other code is the caller's mistake: 400.
_STATUSES = {
    401: ["unauthorized", "invalid_credentials"],
    403: ["forbidden"],
    404: ["not_found", "model_not_found", "release_not_found"],
    408: ["upload_timeout"],
    409: [
        *("idempotency_conflict", "not_ended", "nothing_to_resume", "nothing_to_replay", "ledger_broken", "cancelled"),
        *("release_exists", "release_not_ready", "release_in_use", "pieces_missing"),
        *("review_needed", "not_reviewable", "stale", "rejected", "answer_needed", "no_question"),
        *("no_output", "not_deliverable"),
        *("key_exists", "key_not_stored", "too_many_keys"),
    ],
    410: ["text_gone", "release_gone", "list_gone"],
    413: ["body_too_large", "media_too_large"],
    429: ["queue_full", "too_many_waiting", "rate_limited", "too_many_failures"],
    500: ["internal_error", "generation_failed", "out_of_memory", "worker_lost", "setup", "text_altered"],
    502: ["incomplete_json", "incomplete_text", "invalid_json", "schema_violation", "value_cut"],
    503: [
        *("redis_unavailable", "database_unavailable", "redis_full", "disk_full", "no_worker", "release_unloadable"),
        "provider_unavailable",
    ],
    504: ["deadline_exceeded"],
}
_STATUS_OF = {code: status for status, codes in _STATUSES.items() for code in codes}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "2"}, 503: {"Retry-After": "2"}}
_NO_REDIS = "Redis is unavailable, so jobs wait. Nothing is lost. Try again soon."
_NO_DATABASE = "The database is unavailable, and the API's log says why. Try again soon."
_MAY_BE_STORED = f" The job may be stored, and may run. A retry with the same {IDEMPOTENCY_HEADER} never runs twice."


class _MayBeStored(WorkupError):
    def __init__(self) -> None:
        super().__init__("database_unavailable", _NO_DATABASE + _MAY_BE_STORED)


class RateLimited(WorkupError):
    def __init__(self, code: str, message: str, seconds: int) -> None:
        super().__init__(code, message)
        self.seconds = seconds


class PlainProblem(BaseModel):
    detail: str | list[FieldError] = Field(description="A list of field errors with status 422, else a sentence.")


class Problem(PlainProblem):
    code: str = Field(description="A stable name for the cause, for programs to match on.")
    limits: BodyLimits | None = Field(
        default=None, exclude_if=lambda value: value is None, description="With the code `body_too_large`."
    )
    may_be_stored: bool = Field(
        default=False,
        exclude_if=lambda value: not value,
        description=f"True if the job may run despite this error. Send it again with the same `{IDEMPOTENCY_HEADER}`.",
    )


class OpenAIError(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class OpenAIProblem(BaseModel):
    error: OpenAIError


def status_of(error: WorkupError) -> int:
    return 422 if isinstance(error, InvalidRequest) else _STATUS_OF.get(error.code, 400)


def to_public_error(error: Exception) -> WorkupError:
    """Only our own errors keep their message: a library's may quote a prompt."""
    if isinstance(error, DatabaseUnavailable) and error.code != "disk_full":
        # The error's own message names the database or the key file, so it goes only to the log.
        log.warning("database_unavailable", cause=error.message)
        submits = (route := current_route()) and IDEMPOTENCY_HEADER in route.headers
        is_uncertain = submits and not isinstance(error, KeyUnavailable)
        return _MayBeStored() if is_uncertain else WorkupError("database_unavailable", _NO_DATABASE)
    if isinstance(error, WorkupError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full_error()
    if isinstance(error, RedisError):
        log.warning("redis_unavailable", error_type=type(error).__name__)
        return WorkupError("redis_unavailable", _NO_REDIS)
    if isinstance(error, HTTPException):
        return WorkupError(error.name.lower().replace(" ", "_"), f"{error.name}. /docs lists the routes.")
    log.error("request_crashed", route=request.endpoint, exc_info=error)
    return WorkupError(
        "internal_error", f"The API met an unexpected {type(error).__name__}. Its log has the traceback."
    )


def error_response(error: Exception) -> Response:
    problem = to_public_error(error)
    status = error.code or 500 if isinstance(error, HTTPException) else status_of(problem)
    headers = dict(_HEADERS.get(status, {}))
    if isinstance(error, MethodNotAllowed):
        headers["Allow"] = ", ".join(error.valid_methods or ())
    if isinstance(problem, RateLimited):
        headers["Retry-After"] = str(problem.seconds)
    route = current_route()
    if route and route.error_format == "openai":
        return as_json(to_openai_error(problem), 400 if status == 422 else status, headers)
    detail = problem.fields if isinstance(problem, InvalidRequest) else problem.message
    if route and route.error_format == "plain":
        return as_json(PlainProblem(detail="unauthorized" if status == 401 else detail), status, headers)
    limits = problem.limits if isinstance(problem, BodyTooLarge) else None
    answer = Problem(detail=detail, code=problem.code, limits=limits, may_be_stored=isinstance(problem, _MayBeStored))
    return as_json(answer, status, headers)


def to_openai_error(problem: WorkupError) -> OpenAIProblem:
    place = problem.fields[0].loc[1:] if isinstance(problem, InvalidRequest) else []
    status = status_of(problem)
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    param = str(place[0]) if place else None
    return OpenAIProblem(error=OpenAIError(message=problem.message, type=kind, param=param, code=problem.code))
