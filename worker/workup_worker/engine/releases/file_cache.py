"""A worker's copies of adapters and chat templates, by their hashes. Any of them may be deleted at any time."""

import filecmp
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from workup.errors import SetupError
from workup.stages import AdapterFiles
from workup.stages.bundle import adapter_files_in
from workup.system import Settings, atomic_write
from workup.types import hash_file, hash_structure, hash_text
from workup_worker.engine.loading.tensor_cache import TensorCache
from workup_worker.engine.types import ModelSource

ReadBlob = Callable[[str], bytes]


class ReleaseFileCache:
    def __init__(self, settings: Settings) -> None:
        self._root = (settings.cache_dir / "adapters").absolute()
        self._max_bytes = settings.weight_cache_gb * 1e9
        self._tensor_cache = TensorCache(self._root / "any")

    def folder_of(self, adapter: AdapterFiles) -> Path:
        return self._root / hash_structure(adapter.hashes)

    def fetch(self, adapter: AdapterFiles, read_blob: ReadBlob) -> None:
        """Makes sure that the adapter's folder has each of its files, as they were when the release was added."""
        for name, stored in adapter.files.items():
            file = self.folder_of(adapter) / name
            if self._is_cached(file, lambda found: hash_file(found) == stored.sha256):  # noqa: B023
                continue
            with self._writing(file) as draft:
                with draft.open("wb") as opened:
                    opened.writelines(map(read_blob, stored.pieces))
                if hash_file(draft) != stored.sha256:
                    raise SetupError(
                        f"The stored {name} of one of its adapters does not match its hash. Add the release again."
                    )

    def template(self, text: str) -> Path:
        with self._writing(file := self._root / "templates" / f"{hash_text(text)}.jinja") as draft:
            draft.write_bytes(text.encode())
        return file

    def snapshot_own_adapter(self, adapter: ModelSource) -> Path:
        """Copies the adapter as it is now, because a trainer may soon overwrite it. Returns the copy's folder."""
        folder = self._root / f"own-{adapter.sha256}"
        try:
            for name, original in adapter_files_in(adapter.folder, "The adapter").items():
                if not self._is_cached(folder / name, partial(filecmp.cmp, original, shallow=False)):
                    with self._writing(folder / name) as draft:
                        shutil.copyfile(original, draft)
        except SetupError:
            return adapter.folder
        return folder

    def trim(self) -> None:
        self._tensor_cache.trim(self._max_bytes)

    def _is_cached(self, file: Path, is_right: Callable[[Path], bool]) -> bool:
        with suppress(OSError, SetupError):
            if is_right(file):
                # `trim` deletes the files with the oldest modification times first.
                file.touch()
                return True
        return False

    @contextmanager
    def _writing(self, file: Path) -> Iterator[Path]:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(file, lasting=False) as draft:
                yield draft
        except OSError as error:
            raise SetupError(
                f"The worker cannot write to {self._root}: {error.strerror}. Check WORKUP_CACHE_DIR."
            ) from None
