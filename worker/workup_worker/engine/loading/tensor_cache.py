"""Caches tensors on disk between starts. An entry is either complete or absent.

An entry is written under a temporary name and then renamed, and its checksum is verified on every read. A crash, a full
disk or two workers writing at once therefore only cost the time to create the entry again.
"""

import contextlib
import os
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import structlog
import torch

log = structlog.get_logger()


class TensorCache:
    def __init__(self, folder: Path) -> None:
        """`folder` belongs to one model. Its sibling folders belong to other models, and `trim` covers them too."""
        self.folder = folder
        self.has_written = self._warned = False
        # A file's time may lag the clock.
        self._opened = time.time() - 2

    def get_or_create(self, name: str, make: Callable[[], dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        """Returns the entry's tensors, on the CPU. If the entry is missing, `make` creates it."""
        return self.get(name) or self.put(name, make())

    def get(self, name: str) -> dict[str, torch.Tensor] | None:
        with contextlib.suppress(OSError), (self.folder / name).open("rb", buffering=0) as file:
            stated, body = file.read(4), file.read()
            if stated == _checksum(name, body):
                with contextlib.suppress(OSError):
                    os.utime(file.fileno())
                return safetensors.torch.load(body)
        return None

    def put(self, name: str, made: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        tensors = {key: tensor.cpu().contiguous() for key, tensor in made.items()}
        self._write(name, safetensors.torch.save(tensors))
        self.has_written = True
        return tensors

    def discard(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.folder / name).unlink()

    def trim(self, most_bytes: float) -> None:
        """Deletes the least recently used entries of any model, but none that was used since this cache was opened."""
        with contextlib.suppress(OSError):
            files = filter(Path.is_file, self.folder.parent.glob("*/**/*"))
            entries = sorted(((file.stat(), file) for file in files), key=lambda each: each[0].st_mtime)
            excess = sum(status.st_size for status, _ in entries) - most_bytes
            for status, file in entries:
                if excess > 0 and status.st_mtime < self._opened:
                    file.unlink(missing_ok=True)
                    excess -= status.st_size

    def _write(self, name: str, body: bytes) -> None:
        partial = self.folder / f"{name}.partial"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines((_checksum(name, body), body))
            partial.replace(self.folder / name)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            if not self._warned:
                log.warning("weights_not_cached", folder=str(self.folder), cause=error.strerror)
            self._warned = True


def _checksum(name: str, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(name.encode())).to_bytes(4)
