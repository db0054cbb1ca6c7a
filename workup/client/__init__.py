"""The Python client of the REST API."""

from .client import Client, Event
