"""Atomic writes of files that only their owner may read, and file locks."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock


@contextmanager
def atomic_write(path: Path, lasting: bool = True) -> Iterator[Path]:
    """Yields an empty temporary file, which replaces `path` only if the block ends without an error.

    With `lasting=False` it skips fsync, which suits a file that is verified whenever it is read.
    """
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield Path(temporary)
        if lasting:
            os.fsync(descriptor)
        Path(temporary).replace(path)
        if lasting:
            os.fsync(folder)
    finally:
        os.close(descriptor)
        os.close(folder)
        Path(temporary).unlink(missing_ok=True)


@contextmanager
def atomic_text_write(path: Path) -> Iterator[IO[str]]:
    with (
        atomic_write(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def write_private(path: Path, text: str) -> None:
    with atomic_text_write(path) as file:
        file.write(text)


def file_lock(path: Path, wait: bool = True) -> FileLock:
    """An exclusive lock between processes and threads. With `wait=False`, entering it raises `TimeoutError` if held."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    return FileLock(f"{path}.lock", blocking=wait)
