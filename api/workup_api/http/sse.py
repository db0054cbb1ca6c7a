"""Server-sent events. An error before the first frame is an ordinary error response, with its own status."""

import time
from collections.abc import Generator, Iterator
from itertools import chain
from typing import Any

from flask import Response, stream_with_context

from workup.types import limits, strict_json
from workup_api.http import errors

MEDIA_TYPE = "text/event-stream"
# An empty frame says that there is nothing to send yet.
Frames = Generator[str, None, None]


def frame(data: Any, event: str | None = None, id: str | None = None) -> str:
    fields = {"id": id, "event": event, "data": strict_json.dumps(data, separators=(",", ":"))}
    return "".join(f"{name}: {value}\n" for name, value in fields.items() if value) + "\n"


def respond(frames: Frames) -> Response:
    """Closes `frames` however the response ends, so that the generator releases what it holds."""
    body = stream_with_context(_with_keep_alives(chain([next(frames)], frames)))
    response = Response(body, mimetype=MEDIA_TYPE, headers={"X-Accel-Buffering": "no"})
    response.call_on_close(frames.close)
    return response


def _with_keep_alives(frames: Iterator[str]) -> Iterator[str]:
    last = float("-inf")
    try:
        for each in frames:
            if each or time.monotonic() - last > limits.KEEP_ALIVE_SECONDS:
                yield each or ": waiting\n\n"
                last = time.monotonic()
    except Exception as error:
        # It is too late to send a status. This logs the error, and the stream closes without its last event.
        errors.to_public_error(error)
