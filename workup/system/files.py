"""Files that only their owner may read, and that a crash never leaves half written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock


@contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """The file takes its place only if the block ends without an error."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_private(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


def lock_on(path: Path, wait: bool = True) -> FileLock:
    """For one process or thread at a time. Without `wait`, entering it may raise `TimeoutError`."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    return FileLock(f"{path}.lock", blocking=wait)
