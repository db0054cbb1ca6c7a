"""SHA-256 hashes: of text as UTF-8, of a JSON structure in its canonical form (RFC 8785), and of a file's bytes."""

import hashlib
from pathlib import Path
from typing import Any

import rfc8785

from workup.system import explain_read_errors


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def hash_structure(value: Any) -> str:
    return hashlib.sha256(rfc8785.dumps(value)).hexdigest()


def hash_file(path: Path) -> str:
    with explain_read_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
