"""Parses a job's stored text parts, and checks each against its hash, so that altered text is never used."""

import json
from contextlib import suppress

import structlog

from workup.db import Transaction, blobs, texts
from workup.db.texts import Parts
from workup.errors import JobError
from workup.jobs.media import attach_media
from workup.jobs.records import JobRecord
from workup.types import Generation, JobRequest, Result, hash_text

log = structlog.get_logger()

GENERATION_PARTS = ("generation", "choices_sha256")


def verified_request(tx: Transaction, record: JobRecord, parts: Parts) -> JobRequest | None:
    if (stored := attach_media(tx, parts.get("request"))) is None:
        return None
    if hash_text(stored) != record.submitted_sha256:
        raise altered_error(record.id, "request")
    return JobRequest.model_validate_json(stored)


def verified_generation(tx: Transaction, record: JobRecord, parts: Parts) -> Generation | None:
    """A replay is stored with its original's generation, so it is checked against the original's receipt."""
    if (stored := attach_media(tx, parts.get("generation"))) is None:
        return None
    receipt = record.original.receipt if record.original else record.receipt
    with suppress(ValueError):
        found = Generation.model_validate_json(stored)
        if digest := parts.get("choices_sha256"):
            found = found.model_copy(update={"choices": json.loads(blobs.get(tx, digest) or "")})
        if receipt and found.sha256 == receipt.request_sha256:
            return found
    raise altered_error(record.id, "prompt")


def verified_result(record: JobRecord, parts: Parts) -> Result | None:
    if (stored := parts.get("result")) is None:
        return None
    with suppress(ValueError):
        found = Result.model_validate_json(stored)
        if record.receipt and record.receipt.covers(found) and _is_consistent(found, record):
            return found
    raise altered_error(record.id, "output")


def unhashed_part(record_id: str, parts: Parts, name: str) -> str | None:
    """Returns a part that no receipt covers. Only its authenticated encryption shows whether it was altered."""
    if (text := parts.get(name)) == texts.ALTERED:
        raise altered_error(record_id, name)
    return text


def altered_error(record_id: str, what: str) -> JobError:
    log.error("text_altered", job=record_id, part=what)
    return JobError("text_altered", f"The stored {what} of {record_id} was changed, or its text key is missing.")


def _is_consistent(found: Result, record: JobRecord) -> bool:
    """The receipt covers only the text, so this checks the result's other fields against the text and the row."""
    same_json = found.json is None or found.json == json.loads(found.text)
    return same_json and record.finish_reason in (None, found.finish_reason)
