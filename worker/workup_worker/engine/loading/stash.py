"""Tensors kept on disk between starts. An entry is whole or absent.

It is written under another name and then renamed, and its checksum is tested on every read. So a crash, a full disk
or two workers writing at once can cost the time to make an entry again, and nothing else.
"""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import structlog
import torch

log = structlog.get_logger()


class Stash:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._warned = False

    def fetch(self, name: str, make: Callable[[], dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        """The entry's tensors, on the CPU: from the disk, or else made and stored."""
        with contextlib.suppress(OSError), (self.folder / name).open("rb", buffering=0) as file:
            stated, body = file.read(4), file.read()
            if stated == _checksum(name, body):
                return safetensors.torch.load(body)
        tensors = {key: tensor.cpu().contiguous() for key, tensor in make().items()}
        self._write(name, safetensors.torch.save(tensors))
        return tensors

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
