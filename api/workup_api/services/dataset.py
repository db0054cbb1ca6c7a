"""A page of the dataset, with each prompt's pictures as the model saw them."""

import base64
import io
from typing import Any

from workup.jobs import lists, records
from workup.types import Page, TrainingExample
from workup.types.media import parse_media_part
from workup.workflows import dataset
from workup_api.services import lookup
from workup_api.services.state import service


def page(cursor: int | None, limit: int, stage: str | None, include_unsigned: bool) -> Page[TrainingExample]:
    """A page ends after the first example with pictures, because those are large and slow to decode."""
    found = []
    with service().db.read() as tx:
        ids, cursor = lists.accepted_job_ids(tx, cursor, limit, stage)
        jobs = {job.id: job for job in records.get_many(tx, ids)}
        for example in dataset.examples(tx, list(jobs.values()), include_unsigned):
            found.append(example)
            if any(_has_pictures(part) for message in example.prompt for part in _parts(message)):
                cursor = jobs[str(example.job_id)].seq
                break
    lookup.log_read([jobs[str(each.job_id)] for each in found], download=True)
    for example in found[-1:]:
        _move_pictures(example)
    return Page[TrainingExample](items=found, next_cursor=cursor)


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    return content if isinstance(content := message.get("content"), list) else []


def _has_pictures(part: dict[str, Any]) -> bool:
    return bool((medium := parse_media_part(part)) and medium.kind in ("image", "pdf", "video"))


def _move_pictures(example: TrainingExample) -> None:
    """Moves each picture, page and frame to `images`, leaving a placeholder.

    Audio stays, as TRL has no column for it.
    """
    from workup.media.request import decode

    for parts in map(_parts, example.prompt):
        for place, part in reversed(list(enumerate(parts))):
            if _has_pictures(part) and (medium := parse_media_part(part)):
                pictures = decode(place, medium, service().db.settings, audio_rate=0).pictures
                parts[place : place + 1] = [{"type": "image", "image": _data_url(each)} for each in pictures]
    placeholders = [part for message in example.prompt for part in _parts(message) if part["type"] == "image"]
    example.images = [part.pop("image") for part in placeholders] or None


def _data_url(picture: Any) -> str:
    picture.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
