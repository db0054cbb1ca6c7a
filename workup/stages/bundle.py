"""Reads a stage file and the files that it names, to make a release's definition and the pieces to upload.

A piece is a chunk of an adapter's file, addressed by its SHA-256 hash.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

from pydantic import ValidationError

from workup.errors import SetupError, explain_validation_error
from workup.stages.config import StageConfig
from workup.stages.definition import (
    ADAPTER_CONFIG_FILE,
    LINEAGE_FILE,
    WEIGHTS_FILES,
    AdapterFileName,
    AdapterFiles,
    ReleaseDefinition,
    StoredFile,
)
from workup.stages.stage_file import ADAPTER_TEMPLATE, read_stage_file
from workup.system import explain_read_errors, read_text
from workup.types import BASE, limits
from workup.types.training import Lineage

# The stage file's name, when a folder is given instead of a file.
STAGE_FILE = "stages.toml"


class AdapterFolder(NamedTuple):
    """Where an adapter's files are, and the Hugging Face Hub commit if they were downloaded."""

    path: Path
    commit: str | None = None


class ReleaseBundle:
    def __init__(
        self, stage_config: StageConfig, folders: dict[str, AdapterFolder] | None, chat_templates: dict[str, str]
    ) -> None:
        """`folders` and `chat_templates` are keyed by stage. `folders` is None if the adapters are on a vLLM server."""
        on_vllm, folders = folders is None, folders or {}
        self._piece_locations: dict[str, tuple[Path, int]] = {}
        files = {stage: adapter_files_in(folder.path, f"The {stage} adapter") for stage, folder in folders.items()}
        sizes = [file.stat().st_size for own in files.values() for file in own.values()]
        if sum(-(-size // limits.PIECE_BYTES) for size in sizes) > limits.RELEASE_PIECES:
            raise SetupError(f"A release's adapters may have {limits.RELEASE_PIECES * limits.PIECE_BYTES >> 30} GiB.")
        for lineage in (own[LINEAGE_FILE] for own in files.values() if LINEAGE_FILE in own):
            read_lineage(lineage)
        stages = {name: stage.model_copy() for name, stage in stage_config.stages.items()}
        for name in stage_config.on_base:
            stages[name].adapter = BASE
        for name in chat_templates:
            stages[name].chat_template = None
        adapters = {
            stage: AdapterFiles(
                files={name: self._split_into_pieces(file) for name, file in own.items()}, commit=folders[stage].commit
            )
            for stage, own in files.items()
        }
        shared = stage_config.model_dump(exclude={"stages", "on_base"}) | {"on_vllm": on_vllm}
        self.definition = ReleaseDefinition(**shared, stages=stages, adapters=adapters, chat_templates=chat_templates)

    def piece(self, sha256: str) -> bytes:
        path, start = self._piece_locations[sha256]
        if hashlib.sha256(piece := next(_read_pieces(path, start), b"")).hexdigest() != sha256:
            raise SetupError(f"{path} changed while it was being read. Let the trainer finish, and add it again.")
        return piece

    def _split_into_pieces(self, path: Path) -> StoredFile:
        whole, hashes = hashlib.sha256(), []
        for index, piece in enumerate(_read_pieces(path, 0)):
            whole.update(piece)
            hashes.append(hashlib.sha256(piece).hexdigest())
            self._piece_locations[hashes[-1]] = path, index * limits.PIECE_BYTES
        return StoredFile(sha256=whole.hexdigest(), pieces=hashes)


def _read_pieces(path: Path, start: int) -> Iterator[bytes]:
    with explain_read_errors(path), path.open("rb") as file:
        file.seek(start)
        while piece := file.read(limits.PIECE_BYTES):
            yield piece


def adapter_files_in(folder: Path, what: str) -> dict[AdapterFileName, Path]:
    """The files of an adapter's folder that a release stores. A trainer's checkpoints and logs are left out."""
    with explain_read_errors(folder):
        found: dict[AdapterFileName, Path] = {
            name: folder / name for name in get_args(AdapterFileName) if (folder / name).is_file()
        }
    weights = [name for name in WEIGHTS_FILES if name in found]
    if ADAPTER_CONFIG_FILE not in found or not weights:
        raise SetupError(
            f"{what} {folder} needs {ADAPTER_CONFIG_FILE}, and {' or '.join(WEIGHTS_FILES)}. Save it with PEFT."
        )
    return {name: file for name, file in found.items() if name not in weights[1:]}


def read_lineage(file: Path) -> Lineage:
    try:
        return Lineage.model_validate_json(read_text(file, encoding="utf-8"))
    except ValidationError as error:
        raise SetupError(
            f"{file}: {explain_validation_error(error)} Put back the file that `workup train` wrote."
        ) from None


def read_chat_templates(stage_config: StageConfig, encoding: str | None = None) -> dict[str, str]:
    """The text of each stage's own Jinja chat template, keyed by stage."""
    chosen = {name: stage.chat_template for name, stage in stage_config.stages.items()}
    files = {name: Path(file) for name, file in chosen.items() if file and file not in (ADAPTER_TEMPLATE, BASE)}
    return {name: read_text(file, encoding=encoding) for name, file in files.items()}


def read_bundle(path: Path, encoding: str | None = None) -> ReleaseBundle:
    """`path` is a stage file, or a folder that contains one."""
    path = path / STAGE_FILE if path.is_dir() else path
    stage_config = read_stage_config(path, encoding)
    folders = {
        name: _locate_adapter(source, f"{path}: stages.{name}.adapter")
        for name, source in stage_config.adapters.items()
    }
    return ReleaseBundle(stage_config, folders, read_chat_templates(stage_config, encoding))


def read_stage_config(path: Path, encoding: str | None = None) -> StageConfig:
    """Ignores variables such as HPI_ADAPTER_ID, so that a release has exactly the adapters that its file names."""
    file, on_base = read_stage_file(path, encoding), set()
    for name, stage in file.stages.items():
        if not stage.adapter:
            raise SetupError(
                f'{path}: stages.{name}.adapter is missing. In a release, each stage names its adapter or "{BASE}", '
                f"and {name.upper()}_ADAPTER_ID is ignored."
            )
        if stage.adapter == BASE:
            stage.adapter = None
            on_base.add(name)
    return StageConfig(**dict(file), on_base=on_base)


def _locate_adapter(source: str, what: str) -> AdapterFolder:
    if (folder := Path(source).expanduser()).is_absolute() and folder.is_dir():
        return AdapterFolder(folder)
    repository, _, revision = source.partition("@")
    if source.startswith(("/", ".", "~")) or repository.count("/") != 1:
        raise SetupError(f"{what}: there is no folder {source}.")
    try:
        from huggingface_hub import snapshot_download

        folder = Path(
            snapshot_download(repository, revision=revision or None, allow_patterns=[*get_args(AdapterFileName)])
        )
    except ImportError:
        raise SetupError(f"{what}: {source} is not a folder, and a Hub id needs the package huggingface_hub.") from None
    except Exception as error:
        raise SetupError(
            f"{what}: {source} is not a folder, and could not be downloaded from the Hub ({type(error).__name__}). "
            "Check the name, and set HF_TOKEN if it is private."
        ) from None
    return AdapterFolder(folder, folder.name)
