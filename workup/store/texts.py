"""Reads stored text. Each part is checked against its hash, so text that was changed in Redis is never used."""

import json
from collections.abc import Mapping
from contextlib import suppress

import structlog

from workup.errors import JobError
from workup.store.records import JobRecord
from workup.types import Generation, JobRequest, Result, hash_text

log = structlog.get_logger()

# The fields of a job's text, as Redis gives them.
Stored = Mapping[str, str | None]
SEAL = "sha256"


def request(record: JobRecord, stored: str | None) -> JobRequest | None:
    if stored is None:
        return None
    if hash_text(stored) != record.submitted_sha256:
        raise _altered(record.id, "request")
    return JobRequest.model_validate_json(stored)


def generation(record: JobRecord, stored: str | None) -> Generation | None:
    """A replay has its original's, from the start."""
    if stored is None:
        return None
    receipt = record.original.receipt if record.original else record.receipt
    with suppress(ValueError):
        found = Generation.model_validate_json(stored)
        if receipt and found.sha256 == receipt.request_sha256:
            return found
    raise _altered(record.id, "prompt")


def result(record: JobRecord, stored: str | None) -> Result | None:
    if stored is None:
        return None
    with suppress(ValueError):
        found = Result.model_validate_json(stored)
        if record.receipt and hash_text(found.text) == record.receipt.output_sha256 and _agrees(found, record):
            return found
    raise _altered(record.id, "output")


def sealed(fields: dict[str, str]) -> dict[str, str]:
    """Text that no receipt covers has its hash beside it, which is erased with it."""
    return fields | {f"{name}:{SEAL}": hash_text(text) for name, text in fields.items()}


def unsealed(its_id: str, stored: Stored, name: str) -> str | None:
    """Text from before there were seals has none."""
    text, seal = stored.get(name), stored.get(f"{name}:{SEAL}")
    if seal and hash_text(text or "") != seal:
        raise _altered(its_id, "input")
    return text


def _agrees(found: Result, record: JobRecord) -> bool:
    """The hash covers only the text, so what is stored beside that must follow from it."""
    same_json = found.json is None or found.json == json.loads(found.text)
    return same_json and record.finish_reason in (None, found.finish_reason)


def _altered(its_id: str, part: str) -> JobError:
    log.error("text_altered", job=its_id, part=part)
    return JobError("text_altered", f"The stored {part} of {its_id} does not match its hash: it was changed in Redis.")
