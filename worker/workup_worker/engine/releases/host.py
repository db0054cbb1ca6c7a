"""Serves a release's stages on an engine that was started with others."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from workup.errors import SetupError
from workup.stages import ReleaseDefinition, StageConfig
from workup.stages.bundle import AdapterFolder, ReleaseBundle, read_chat_templates
from workup.system import Settings
from workup.types import BASE, Generation
from workup_worker.engine.failures import first_line, is_out_of_memory
from workup_worker.engine.loading.build import fingerprints, template_capabilities
from workup_worker.engine.loading.chat_templates import stage_end_tokens, stage_templates
from workup_worker.engine.loading.peft_methods import check_methods, ignored_settings, invocations
from workup_worker.engine.loading.prefix_sharing import prefix_sharing_warnings
from workup_worker.engine.loading.revisions import check_revisions
from workup_worker.engine.loading.sources import check_base_names
from workup_worker.engine.local_generator import LocalGenerator
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.releases.adapter_cache import AdapterCache, AdapterLoader
from workup_worker.engine.releases.fast_loader import FastAdapterLoader
from workup_worker.engine.releases.file_cache import ReadBlob, ReleaseFileCache
from workup_worker.engine.runners.paged.build import free_unused_memory, stop_openmp_threads
from workup_worker.engine.runners.paged.runner import FastRunner
from workup_worker.engine.sequence import Sequence
from workup_worker.engine.types import ModelSource


@dataclass(frozen=True)
class OpenRelease:
    """A release that has passed every check that needs no weights. Its adapters need not be in memory."""

    stage_config: StageConfig
    preparer: Preparer
    adapters: dict[str, ModelSource]
    adapter_cache: AdapterCache
    fetch: Callable[[str], None]

    def holding(self, *stages: str) -> AbstractContextManager[None]:
        """Keeps the stages' adapters in memory during the `with` block. Raises SetupError if one cannot be loaded."""
        return self.adapter_cache.holding(
            {name: self.adapters[name] for name in stages if name in self.adapters}, self.fetch
        )

    def prepare(self, generation: Generation) -> Sequence:
        sequence = self.preparer.prepare(generation)
        sequence.adapter = sequence.adapter and self.adapter_cache.key(self.adapters[generation.stage])
        return sequence


class ReleaseHost:
    def __init__(self, settings: Settings, stage_config: StageConfig, generator: LocalGenerator) -> None:
        self._settings, self._lineup, self._preparer = settings, stage_config, generator.engine.preparer
        self._assets, self._files = generator.engine.assets, ReleaseFileCache(settings)
        sources, runner = self._assets.sources, generator.engine.runner
        loader: AdapterLoader
        if isinstance(runner, FastRunner):
            loader = FastAdapterLoader(settings, sources, runner, generator.between_steps)
        else:
            # These import PEFT, which takes seconds.
            from workup_worker.engine.releases.plain_loader import PlainAdapterLoader
            from workup_worker.engine.runners.plain import PlainRunner

            assert isinstance(runner, PlainRunner)
            loader = PlainAdapterLoader(sources.adapters, runner, generator.between_steps)
        self.adapter_cache = AdapterCache(_GuardedLoader(loader), sources.adapters, settings.adapter_memory_mb << 20)
        self._own = {
            stage: AdapterFolder(self._files.snapshot_own_adapter(each), each.commit)
            for stage, each in sources.adapters.items()
        }
        self._own_templates = read_chat_templates(stage_config)
        self._files.trim()

    def own_bundle(self) -> ReleaseBundle:
        """Returns the stages that the worker started with, even if their folders have changed since."""
        loaded = self._assets.sources.adapters
        folders = {
            stage: kept if kept.path.is_dir() else AdapterFolder(loaded[stage].folder, kept.commit)
            for stage, kept in self._own.items()
        }
        bundle = ReleaseBundle(self._lineup, folders, self._own_templates)
        for stage, adapter in loaded.items():
            if bundle.definition.adapters[stage].sha256 != adapter.sha256:
                raise SetupError(
                    f"The {stage} adapter {adapter.name} has changed, and its copy has gone. Restart the worker."
                )
        return bundle

    def open(self, definition: ReleaseDefinition, read_blob: ReadBlob) -> OpenRelease:
        """Raises SetupError."""
        settings, assets, file_cache, stage_config = (
            self._settings,
            self._assets,
            self._files,
            definition.stage_config(),
        )

        def fetch(stage: str) -> None:
            file_cache.fetch(definition.adapters[stage], read_blob)

        adapters = {
            stage: ModelSource(stage_config.adapters[stage], file_cache.folder_of(files), files.commit, files.sha256)
            for stage, files in definition.adapters.items()
        }
        for stage in adapters:
            fetch(stage)
        for stage, text in definition.chat_templates.items():
            stage_config.stages[stage].chat_template = str(file_cache.template(text))
        # A chat template is looked up by its adapter's name, so each name is replaced with the local folder.
        here = {stage: replace(each, name=str(each.folder), commit=None) for stage, each in adapters.items()}
        with _as_setup_errors(adapters), warnings.catch_warnings(action="ignore"):
            check_methods(adapters)
            activated = invocations(adapters, self._preparer.vocabulary.size)
            check_base_names(assets.sources.base.name, adapters, settings)
            check_revisions(assets.sources.base, adapters, settings)
            self.adapter_cache.check(adapters)
            by_stage = stage_templates(settings, stage_config, here, assets.templates)
            renderer = assets.make_renderer(by_stage=by_stage)
            end_tokens = stage_end_tokens(settings, stage_config, here, assets.tokenizer, self._preparer.vocabulary)
        own = self._preparer.info
        changes = {
            "adapters": stage_config.adapters,
            "invocations": activated,
            "fingerprints": fingerprints(
                own.fingerprints[BASE], stage_config, adapters, assets.templates, by_stage, end_tokens
            ),
            "end_tokens": end_tokens,
            "warnings": ignored_settings(adapters),
            **template_capabilities(renderer, self._preparer.vocabulary),
        }
        preparer = self._preparer.for_stages(own.model_copy(update=changes), renderer)
        preparer.set_lists(stage_config)
        preparer.info.warnings += prefix_sharing_warnings(stage_config, preparer)
        return OpenRelease(stage_config, preparer, adapters, self.adapter_cache, fetch)


class _GuardedLoader:
    """Wraps a loader so that every failure becomes a SetupError, and memory and threads are freed after a load."""

    def __init__(self, loader: AdapterLoader) -> None:
        self._loader, self.check = loader, loader.check

    def load(self, adapters: dict[str, ModelSource]) -> dict[str, int]:
        try:
            with _as_setup_errors(adapters):
                return self._loader.load(adapters)
        finally:
            free_unused_memory()
            stop_openmp_threads()

    def unload(self, hashes: list[str]) -> None:
        self._loader.unload(hashes)
        free_unused_memory()


@contextmanager
def _as_setup_errors(adapters: dict[str, ModelSource]) -> Iterator[None]:
    """Turns any error into a SetupError. The block sees no job's text, so a library's message is safe to show."""
    try:
        yield
    except SetupError as error:
        raise SetupError(_with_original_paths(error.message, adapters)) from None
    except Exception as error:
        if is_out_of_memory(error):
            raise SetupError("The device ran out of memory. Lower WORKUP_ADAPTER_MEMORY_MB, or free some.") from None
        raise SetupError(f"An adapter cannot be loaded: {first_line(error)} ({type(error).__name__}).") from None


def _with_original_paths(message: str, adapters: dict[str, ModelSource]) -> str:
    """Replaces the paths of the worker's copies with the folders that the stage file named."""
    for adapter in adapters.values():
        message = message.replace(str(adapter.folder), adapter.name)
    return message
