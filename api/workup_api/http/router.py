"""Routes declared by their types, which both check each request and make the OpenAPI document.

A handler may take `body` and `query`, each a pydantic model, and its path's variables. It returns a model, or a
`Response` of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_type_hints

from flask import Flask, Response, current_app, request
from pydantic import BaseModel

from workup.types import MediaPart
from workup_api.http import validation

Handler = TypeVar("Handler", bound=Callable[..., Any])
# How a route's errors are written: Workup's form, the single-process service's bare `{"detail"}`, or OpenAI's.
ErrorFormat = Literal["workup", "plain", "openai"]
# Who may call a route. An admin may call all of them.
#   open        anyone who can reach the API
#   generation  as `user`, and also loopback without a key while none is configured: it returns only its own output
#   any_role    anyone with a key or a session, even an auditor: it returns no patient text
#   user        users and reviewers, but not auditors
#   reviewer, auditor, admin
Access = Literal["open", "generation", "any_role", "user", "reviewer", "auditor", "admin"]
IDEMPOTENCY_HEADER = "Idempotency-Key"


@dataclass
class Route:
    method: str
    path: str
    handler: Callable[..., Any]
    tag: str
    error_format: ErrorFormat
    # The path under which the created resource can be read. Such a route responds with 202, and takes an idempotency
    # key.
    creates: str | None = None
    access: Access = "user"
    # The response's model for the OpenAPI document, if the handler builds its own `Response`.
    returns: type[BaseModel] | None = None
    media_type: str | tuple[str, ...] = "application/json"
    # The media type of a body that the handler reads itself.
    body_media_type: str | None = None
    headers: tuple[str, ...] = ()
    documented: bool = True
    # The route's limit on the body's size, as a multiple of the usual limit.
    body_limit_factor: int = 1
    # Its limit on the number of JSON values in the body, as a multiple of the usual limit.
    value_limit_factor: int = 1
    # Finds the media in its body, which have a limit of their own.
    media_in: Callable[[Any], list[MediaPart]] | None = None

    def __post_init__(self) -> None:
        self.headers += (IDEMPOTENCY_HEADER,) if self.creates else ()
        hints = get_type_hints(self.handler)
        self.body: type[BaseModel] | None = hints.get("body")
        self.query: type[BaseModel] | None = hints.get("query")
        self.returns = self.returns or (None if hints["return"] is Response else hints["return"])

    def __call__(self, **variables: Any) -> Response:
        if self.query:
            variables["query"] = validation.parse_query(self.query)
        if self.body:
            variables["body"] = validation.parse_body(
                self.body, self.body_limit_factor, self.value_limit_factor, self.media_in
            )
        answer = self.handler(**variables)
        if isinstance(answer, Response):
            return answer
        if self.creates:
            return as_json(answer, 202, {"Location": f"{self.creates}/{answer.id}"})
        return as_json(answer)


class Router:
    def __init__(self, tag: str, error_format: ErrorFormat = "workup") -> None:
        self.routes: list[Route] = []
        self._tag = tag
        self._error_format = error_format

    def route(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.routes.append(Route(method, path, handler, self._tag, self._error_format, **options))
            return handler

        return add

    def register(self, app: Flask) -> None:
        for route in self.routes:
            endpoint = f"{route.method} {route.path}"
            app.add_url_rule(route.path, endpoint, route, methods=[route.method], provide_automatic_options=False)


def current_route() -> Route | None:
    view = current_app.view_functions.get(request.endpoint or "")
    return view if isinstance(view, Route) else None


def as_json(answer: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(answer.model_dump_json(), status, headers, content_type="application/json")
