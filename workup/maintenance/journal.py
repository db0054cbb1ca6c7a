"""The ids of erased jobs, in a file of the data folder. A restore reads it, in case the database was lost."""

import os
from collections.abc import Mapping
from pathlib import Path

from workup.system import Settings


def path(settings: Settings) -> Path:
    return settings.data_dir / "erasures.log"


def add(settings: Settings, erased_by: Mapping[str, str]) -> None:
    if not erased_by:
        return
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(path(settings), "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        # Each line begins with its line break, so that one that a crash cut short spoils no other.
        file.writelines(f"\n{job_id} {by}" for job_id, by in erased_by.items())
        file.flush()
        os.fsync(file.fileno())


def read(settings: Settings) -> dict[str, str]:
    """Each job's id, with who erased it."""
    lines = path(settings).read_text(errors="replace").splitlines() if path(settings).exists() else []
    return {words[0]: words[1] for words in map(str.split, lines) if len(words) == 2}
