"""Signing in to the console with OpenID Connect, and signing out."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from flask import Response, render_template_string
from pydantic import BaseModel, ConfigDict, Field

from workup.errors import WorkupError
from workup_api.http import Query, Router, errors
from workup_api.services import service

if TYPE_CHECKING:
    from workup_api.auth.sign_on import SingleSignOn

router = Router("Sign-in")

_FOR_BROWSERS = {"access": "open", "documented": False}
_FAILURE_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>You are not signed in · Workup</title>
<link rel="icon" href="../console/icon.svg">
<link rel="stylesheet" href="../console/styles/base.css">
<link rel="stylesheet" href="../console/styles/shell.css">
<main><h1>You are not signed in</h1><p>{{ message }}</p><p><a href="../">Back to Workup</a></p></main>
</html>"""


class Methods(BaseModel):
    sign_in_url: str | None
    has_local_key: bool


class LoginQuery(Query):
    page: str = Field("/", pattern=r"^/", max_length=500, description="The console's page to return to.")


class CallbackQuery(BaseModel):
    """Providers add parameters of their own."""

    model_config = ConfigDict(extra="ignore")

    state: str = Field("", max_length=200)
    code: str | None = None
    error: str | None = Field(None, pattern=r"^[\w.-]{1,64}$")


@router.route("GET", "/auth/methods", **_FOR_BROWSERS)
def list_methods() -> Methods:
    sign_on = service().authenticator.sign_on
    url = f"{sign_on.url}/auth/login" if sign_on else None
    return Methods(sign_in_url=url, has_local_key=service().settings.uses_local_key)


@router.route("GET", "/auth/login", **_FOR_BROWSERS)
def begin_sign_in(query: LoginQuery) -> Response:
    return _as_page(lambda: _sign_on().begin(query.page))


@router.route("GET", "/auth/callback", **_FOR_BROWSERS)
def finish_sign_in(query: CallbackQuery) -> Response:
    def finish() -> Response:
        try:
            return _sign_on().finish(query.state, query.code, query.error)
        except WorkupError as error:
            if errors.status_of(error) in (401, 403):
                service().authenticator.record_failure(is_limited=error.code == "invalid_credentials")
            raise

    if (response := _as_page(finish)).status_code == 403:
        _sign_on().force_login(response)
    return response


@router.route("POST", "/auth/logout", **_FOR_BROWSERS)
def sign_out() -> Response:
    _sign_on().sign_out(response := Response(status=204))
    return response


def _sign_on() -> "SingleSignOn":
    if not (found := service().authenticator.sign_on):
        raise WorkupError("not_found", "Single sign-on is not set up on this server.")
    return found


def _as_page(step: Callable[[], Response]) -> Response:
    """A person sees these responses in a browser, so an error is rendered as a page."""
    try:
        return step()
    except WorkupError as error:
        response = errors.error_response(problem := errors.to_public_error(error))
        response.data, response.mimetype = render_template_string(_FAILURE_PAGE, message=problem.message), "text/html"
        return response
