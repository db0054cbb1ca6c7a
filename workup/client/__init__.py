"""The Python client of the REST API."""

from .attachments import attach
from .client import Client, Event
