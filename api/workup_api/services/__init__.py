"""The logic behind the routes: submitting, looking up, streaming, replaying and signing."""

from .state import Service, service
