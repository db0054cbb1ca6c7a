"""Finds a model's files, in a folder or on the Hub, and hashes them. A failure is one line with its remedy."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import errors, snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from workup.errors import SetupError
from workup.system import Settings
from workup.types import hash_file, hash_structure, hash_text
from workup_worker.engine.types import ModelSource

# A smaller file is hashed so quickly that caching its hash is not worth the risk of a stale one.
_CACHE_FROM_BYTES = 16 << 20


def _progress_bar_class(name: str) -> type[tqdm]:
    """Shows only the Hub client's bar that counts bytes, and only on a terminal when there is a download."""

    class Progress(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            if options.get("name") != "huggingface_hub.snapshot_download":
                options["disable"] = True
            super().__init__(*args, **{**options, "desc": f"Downloading {name}", "bar_format": None, "leave": False})

        def display(self, msg: str | None = None, pos: int | None = None) -> bool:
            return bool(self.total) and super().display(msg, pos)

        def set_description(self, desc: str | None = None, refresh: bool = True) -> None:
            """The client calls this when it is done, but leaves the bar open."""
            self.close()

    return Progress


@contextlib.contextmanager
def _explain_permission_error(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise SetupError(
            f"Cannot read {path}: permission denied to this user (uid {os.getuid()}). safetensors saves files for "
            f"their owner alone. Run `chmod -R a+rX` on the folder, on the host if it is mounted in a container."
        ) from None


def fetch(name: str, patterns: list[str], what: str, settings: Settings) -> tuple[Path, str | None]:
    """Takes a folder, a Hub id or `id@revision`. Returns the folder with the matching files, and the Hub's commit."""
    folder = Path(name).expanduser()
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), _explain_permission_error(folder):
        # Listing a folder and reading its entries need separate permissions, so both are tried.
        for file in folder.iterdir():
            file.lstat()
        return folder.resolve(), None
    if name.startswith(("/", ".", "~")) or folder.exists():
        raise SetupError(f"{what} {name} is not a folder. Give the folder that holds its files, or a Hub id.")
    repository, _, revision = name.rstrip("/").partition("@")
    try:
        snapshot = snapshot_download(
            repository,
            revision=revision or None,
            allow_patterns=patterns,
            # A wildcard would match in subfolders too, such as a trainer's checkpoints.
            ignore_patterns=["*/*", "consolidated*"] if any("*" in each for each in patterns) else None,
            token=settings.hf_token.get_secret_value() if settings.hf_token else None,
            tqdm_class=_progress_bar_class(repository),
        )
    except Exception as error:
        raise SetupError(f"{what} {name} {_download_failure(error)}") from None
    return Path(snapshot), Path(snapshot).name


def pinned_name(source: ModelSource) -> str:
    """The name that gives the same files again, even if the Hub's branch has moved."""
    return f"{source.name.partition('@')[0].rstrip('/')}@{source.commit}" if source.commit else source.name


def _download_failure(error: BaseException) -> str:
    status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return "is gated. Accept its terms on the Hub, and set HF_TOKEN to a token of that account."
    if isinstance(error, errors.RevisionNotFoundError):
        return "has no such revision. Correct what follows the @."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 403, 404):
        return "is neither a folder nor a Hub repository open to you. Check the name; set HF_TOKEN if it is private."
    if isinstance(error, OSError) and error.strerror:
        return f"could not be downloaded: {error.strerror}. Check the network and the disk under HF_HOME."
    return f"could not be downloaded ({type(error).__name__}). Check the network, or give a local folder."


def matching_files(folder: Path, patterns: Iterable[str]) -> list[Path]:
    found = {file for pattern in patterns for file in folder.glob(pattern) if file.is_file()}
    return sorted(file for file in found if not file.name.startswith((".", "consolidated")))


def read_json(file: Path) -> dict[str, Any]:
    try:
        with _explain_permission_error(file):
            value = json.loads(file.read_bytes())
    except (OSError, ValueError):
        value = None
    if not isinstance(value, dict):
        raise SetupError(f"{file} cannot be read as a JSON object. Download or save it again.")
    return value


def hash_files(files: Iterable[Path], settings: Settings) -> str:
    """Hashes the names and contents, so the result is the same in any folder on any machine."""
    return hash_structure({file.name: _hash_file(file, settings.cache_dir / "hashes") for file in files})


def _hash_file(file: Path, cache: Path) -> str:
    with _explain_permission_error(file):
        file.open("rb").close()  # A cached hash would otherwise hide that the file cannot be read.
    stat = file.stat()
    large = stat.st_size >= _CACHE_FROM_BYTES
    # The change time catches a file that was replaced by one of the same size and modification time.
    cached_hash = cache / hash_text(ascii((str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)))
    with contextlib.suppress(OSError, ValueError):
        if large and len(known := bytes.fromhex(cached_hash.read_text())) == hashlib.sha256().digest_size:
            return known.hex()
    digest = hash_file(file)
    if large:
        with contextlib.suppress(OSError):  # A read-only cache only makes the next start slower.
            cache.mkdir(parents=True, exist_ok=True)
            cached_hash.write_text(digest)
    return digest
