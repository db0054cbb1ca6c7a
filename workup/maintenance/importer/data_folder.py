"""The files that earlier versions kept in the data folder under other names, or that this version does not need."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from workup.broker import Broker
from workup.db import Database
from workup.system import LOOPBACK, Settings, is_loopback
from workup.types import hash_text


def key_path_file(settings: Settings) -> Path:
    """The file in which `workup serve` used to record its text key's path, for canvas programs and commands."""
    return settings.data_dir / "text.key.path"


def rename_signed_heads(db: Database, broker: Broker) -> None:
    """Renames the files of the last signed heads, which were named after Redis and are now named after the database.

    The API needs them, because it signs only a hash chain that extends its last signed head.
    """
    url, suffixes = urlsplit(broker.url), [""]
    if db.settings.redis_url:
        host = LOOPBACK if is_loopback(url.hostname or "") else url.hostname
        places = f"{host}:{url.port or 6379}/{broker.db_number}", f"{url.hostname}:{url.port}{url.path}"
        suffixes = [f"-{hash_text(place)[:12]}" for place in places]
    new_suffix = f"-{hash_text(db.name)[:12]}" if db.settings.database_url else ""
    for name in ("signed-head", "signed-access-head"):
        new = db.settings.data_dir / f"{name}{new_suffix}.json"
        for suffix in suffixes:
            with suppress(FileNotFoundError):
                if not new.exists():
                    new.with_name(f"{name}{suffix}.json").rename(new)
