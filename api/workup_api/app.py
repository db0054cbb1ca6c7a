"""Builds the Flask app."""

from flask import Flask, Response

from workup.maintenance import startup
from workup.system import Settings
from workup_api.http import errors
from workup_api.routes import ROUTERS
from workup_api.services import Service

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; media-src blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(settings: Settings) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = settings.max_body_bytes
    app.config["MAX_MEDIA_BYTES"] = settings.max_media_bytes
    service = app.extensions["workup"] = Service(*startup.connect(settings)).start()
    app.before_request(service.authenticator.authenticate_request)
    app.after_request(_add_headers)
    app.register_error_handler(Exception, errors.error_response)
    for router in ROUTERS:
        router.register(app)
    return app


def _add_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response
