"""Files that only their owner may read, and that a crash never leaves half written."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """The file takes its place only if the block ends without an error."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write_private(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


@contextmanager
def exclusively(path: Path, wait: bool = True) -> Iterator[None]:
    """One process or thread at a time, by a lock file beside `path`. Without `wait`, raises `BlockingIOError`."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
