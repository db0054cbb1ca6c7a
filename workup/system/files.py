"""Files that only their owner may read, and that a crash never leaves half written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock


@contextmanager
def drafting(path: Path, lasting: bool = True) -> Iterator[Path]:
    """An empty file, which takes the place of `path` only if the block ends without an error.

    Without `lasting` it does not wait for the disk, which suits a file that is checked whenever it is read.
    """
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield Path(draft)
        if lasting:
            os.fsync(descriptor)
        Path(draft).replace(path)
        if lasting:
            os.fsync(folder)
    finally:
        os.close(descriptor)
        os.close(folder)
        Path(draft).unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    with drafting(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        yield file


def write_private(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


def lock_on(path: Path, wait: bool = True) -> FileLock:
    """For one process or thread at a time. Without `wait`, entering it may raise `TimeoutError`."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    return FileLock(f"{path}.lock", blocking=wait)
