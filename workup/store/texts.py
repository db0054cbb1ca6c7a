"""A job's text, part by part. Each part is checked against its hash, so text that was changed is never used."""

import json
from collections.abc import Mapping
from contextlib import suppress

import structlog

from workup.errors import JobError
from workup.store import keys, media
from workup.store.cipher import key_of
from workup.store.database import Database, Text
from workup.store.records import JobRecord
from workup.types import Generation, JobRequest, Result, hash_text

log = structlog.get_logger()

# Parts by name, decrypted.
Parts = Mapping[str, str | None]
SEAL = "sha256"
# Stands for a part that does not decrypt. No part can be this, and it matches no hash.
ALTERED = "\x00altered"
# A script reads and writes a note's group, which is no text.
IN_THE_CLEAR = "group"
GENERATION = ("generation", "choices_sha256")
_LONG_CHOICES_BYTES = 4_096


def to_store(its_id: str, parts: Mapping[str, str]) -> dict[str, Text]:
    return {name: Text(text, f"{its_id} {name}") for name, text in parts.items()}


def decrypted(db: Database, its_id: str, stored: Parts) -> dict[str, str]:
    parts = {}
    for name, value in stored.items():
        if value is not None:
            parts[name] = ALTERED
            with suppress(ValueError):
                parts[name] = db.decrypt(value, f"{its_id} {name}")
    return parts


def reencrypted(db: Database, its_id: str, name: str, stored: str) -> str | None:
    """Under the current key. None if it is so already, or does not decrypt."""
    if key_of(stored) == db.setup.key or (text := decrypted(db, its_id, {name: stored})[name]) == ALTERED:
        return None
    return db.encrypt(Text(text, f"{its_id} {name}"), db.setup)


def request(db: Database, record: JobRecord, parts: Parts) -> JobRequest | None:
    if (stored := _with_media(db, parts.get("request"))) is None:
        return None
    if hash_text(stored) != record.submitted_sha256:
        raise altered(record.id, "request")
    return JobRequest.model_validate_json(stored)


def of_generation(
    db: Database, job_id: str, generation: Generation | None, shelf: media.Shelf, stages_choices: bool = False
) -> dict[str, str]:
    """In format 2, a long list of choices that came from the stage file is stored once, for all jobs."""
    if generation is None:
        return {}
    shared = {}
    if db.setup.stored and len(listed := json.dumps(generation.choices)) > _LONG_CHOICES_BYTES:
        digest = hash_text(listed)
        if db.redis.hexists(keys.CHOICES, digest) or (stages_choices and db.redis.hset(keys.CHOICES, digest, listed)):
            shared = {"choices_sha256": digest}
    text = generation.model_dump_json(exclude={"choices"} if shared else None)
    return shelf.detach(job_id, "generation", text, generation.media) | shared


def generation(db: Database, record: JobRecord, parts: Parts) -> Generation | None:
    """A replay has its original's, from the start."""
    if (stored := _with_media(db, parts.get("generation"))) is None:
        return None
    receipt = record.original.receipt if record.original else record.receipt
    with suppress(ValueError):
        found = Generation.model_validate_json(stored)
        if digest := parts.get("choices_sha256"):
            found = found.model_copy(update={"choices": json.loads(db.redis.hget(keys.CHOICES, digest) or "")})
        if receipt and found.sha256 == receipt.request_sha256:
            return found
    raise altered(record.id, "prompt")


def _with_media(db: Database, stored: str | None) -> str | None:
    def read(holder: str, names: list[str]) -> dict[str, str]:
        found = decrypted(db, holder, dict(zip(names, db.redis.hmget(keys.TEXT + holder, names), strict=True)))
        if not found and db.archive and (filed := db.archive.find("job", [holder], with_media=True)):
            return filed[holder].text
        return found

    return stored and media.whole(stored, read)


def result(record: JobRecord, parts: Parts) -> Result | None:
    if (stored := parts.get("result")) is None:
        return None
    with suppress(ValueError):
        found = Result.model_validate_json(stored)
        if record.receipt and record.receipt.covers(found) and _agrees(found, record):
            return found
    raise altered(record.id, "output")


def sealed(fields: dict[str, str]) -> dict[str, str]:
    """Text that no receipt covers has its hash beside it, which is erased with it."""
    return fields | {f"{name}:{SEAL}": hash_text(text) for name, text in fields.items()}


def part(its_id: str, parts: Parts, name: str) -> str | None:
    """One that no receipt covers. It is checked against its seal if it has one."""
    text, seal = parts.get(name), parts.get(f"{name}:{SEAL}")
    if text == ALTERED or (seal and hash_text(text or "") != seal):
        raise altered(its_id, name.replace("_", " "))
    return text


def _agrees(found: Result, record: JobRecord) -> bool:
    """The hashes cover only text, so what is stored beside that must follow from it."""
    same_json = found.json is None or found.json == json.loads(found.text)
    return same_json and record.finish_reason in (None, found.finish_reason)


def altered(its_id: str, what: str) -> JobError:
    log.error("text_altered", job=its_id, part=what)
    return JobError("text_altered", f"The stored {what} of {its_id} was changed, or the text key file lacks its key.")
