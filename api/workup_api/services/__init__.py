"""What the routes do: submit, look up, watch, replay and sign."""

from .state import Service, service
