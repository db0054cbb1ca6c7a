"""Locates the database and the key files, and refuses to put either on a disk that may not be persistent."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from workup.errors import SetupError
from workup.system import Settings

_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://")
_SQLITE = re.compile(r"sqlite(\+\w+)?:///(?!:memory:)([^?]+)")


def database_location(settings: Settings) -> Path | str:
    """Returns the path of a SQLite file, or a PostgreSQL URL."""
    if not settings.database_url:
        return (settings.data_dir / "workup.sqlite").absolute()
    url = settings.database_url.get_secret_value()
    if found := _SQLITE.match(url):
        return Path(unquote(found[2])).absolute()
    if found := _POSTGRES.match(url):
        return f"postgresql://{url[found.end() :]}"
    raise SetupError(
        "WORKUP_DATABASE_URL, or else DATABASE_URL, must look like postgresql://user:password@host/name or "
        "sqlite:///path."
    )


def redacted_location(location: Path | str) -> str:
    """The location for use in messages. A URL loses its login and options, which may hold a password."""
    if isinstance(location, Path):
        return str(location)
    parts = urlsplit(f"postgresql://{location.removeprefix('postgresql://').rpartition('@')[2]}")
    return f"postgresql://{parts.netloc}{parts.path}"


def has_persistent_data_dir(settings: Settings) -> bool:
    """Whether the data folder can be trusted to survive a restart.

    An external Redis suggests a platform with ephemeral disks, so the operator must then set the folder explicitly.
    """
    return not settings.redis_url or "data_dir" in settings.model_fields_set


def require_persistent_database(settings: Settings) -> None:
    if not (settings.database_url or has_persistent_data_dir(settings)):
        raise SetupError(
            "With REDIS_URL set, Workup needs a persistent database. Set WORKUP_DATABASE_URL to a PostgreSQL URL, or "
            "WORKUP_DATA_DIR to a folder that survives a restart and that the API and the workers share."
        )


def key_file(settings: Settings, name: str, chosen: Path | None) -> tuple[Path, bool]:
    """Returns the path of the `text` or the `ledger` key, and whether a missing key may be generated there.

    A generated key must last as long as the database. So with PostgreSQL, a key is generated only in a file that the
    operator has named, on a machine that is known to have a persistent disk.
    """
    is_sqlite, is_persistent = isinstance(database_location(settings), Path), has_persistent_data_dir(settings)
    if chosen:
        return chosen, is_sqlite or is_persistent
    return settings.data_dir / f"{name}.key", is_sqlite and is_persistent


def missing_key_error(name: str, path: Path) -> SetupError:
    variable = f"WORKUP_{name.upper()}_KEY"
    return SetupError(
        f"There is no {name} key at {path}, and one that was generated there might not last as long as the database. "
        f"Set {variable} to the output of `openssl rand -hex 32`, or {variable}_FILE to a file that holds it."
    )
