"""Append-only files in the data folder that list erased jobs and revoked keys.

A restore reads them, so that it can repeat those decisions even if the database was lost.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from workup.system import Settings

ERASURES, REVOCATIONS = "erasures.log", "revocations.log"


def path(settings: Settings, name: str = ERASURES) -> Path:
    return settings.data_dir / name


def add(settings: Settings, done_by: Mapping[str, str], name: str = ERASURES) -> None:
    if not done_by:
        return
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(path(settings, name), "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        # The line break comes first, so that a line that a crash cut short cannot corrupt the next one.
        file.writelines(f"\n{record_id} {by}" for record_id, by in done_by.items())
        file.flush()
        os.fsync(file.fileno())


def read(settings: Settings, name: str = ERASURES) -> dict[str, str]:
    """Returns each job's or key's id, with who erased or revoked it."""
    file = path(settings, name)
    lines = file.read_text(errors="replace").splitlines() if file.exists() else []
    return {words[0]: words[1] for words in map(str.split, lines) if len(words) == 2}
