"""Puts the Flask app together."""

from flask import Flask, Response

from workup.settings import Settings
from workup.store.database import Database
from workup_api import access, problems
from workup_api.routes import ROUTERS
from workup_api.service import Service

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(settings: Settings) -> Flask:
    app = Flask(__name__, static_folder=None)
    # Werkzeug cuts a chunked body at this length without a word, so one byte more shows that it was too long.
    app.config["MAX_CONTENT_LENGTH"] = settings.max_body_bytes + 1
    app.extensions["workup"] = Service(Database(settings)).start()
    app.before_request(access.Gate(settings).admit)
    app.after_request(_add_headers)
    app.register_error_handler(Exception, problems.respond)
    for router in ROUTERS:
        router.register(app)
    return app


def _add_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response
