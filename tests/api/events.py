"""Reads server-sent events as a client would, and interrupts the worker that writes them."""

import json
from contextlib import contextmanager
from typing import Any, NamedTuple


class Event(NamedTuple):
    id: str
    kind: str
    data: Any


def path_of(shown):
    return f"/v1/{'workups' if 'jobs' in shown else 'jobs'}/{shown['id']}/events"


@contextmanager
def listening(site, shown, after=None):
    with site.http.stream("GET", path_of(shown), headers={"Last-Event-ID": after.id} if after else {}) as response:
        assert response.status_code == 200, response.read()
        assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        yield _parse(response.iter_lines())


def _parse(lines):
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if name:
            fields[name] = value
        elif not line and fields:
            yield Event(fields["id"], fields["event"], json.loads(fields["data"]))
            fields = {}


def all_events(site, shown, after=None):
    with listening(site, shown, after) as events:
        return list(events)


def up_to_text(events):
    """Those up to and including the next piece of text."""
    seen = [next(events)]
    while seen[-1].kind != "text":
        seen.append(next(events))
    return seen


def text_of(events, job):
    text = ""
    for event in events:
        if event.data.get("job_id") == job["id"]:
            text = text + event.data["text"] if event.kind == "text" else ""
    return text
