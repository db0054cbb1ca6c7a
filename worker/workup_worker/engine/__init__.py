"""The only package that touches a model. Importing it does not import torch, but loading a model does."""

import logging
import os
import sys
from typing import TYPE_CHECKING

from workup.stages import StageConfig
from workup.system import Settings
from workup_worker.engine.engine import Engine
from workup_worker.engine.generator import Generator, Run
from workup_worker.engine.local_generator import LocalGenerator
from workup_worker.engine.sequence import Sequence, Update

if TYPE_CHECKING:
    from workup_worker.engine.releases.host import ReleaseHost

__all__ = ["Engine", "Generator", "Run", "Sequence", "Update", "host_releases", "load_engine", "load_generator"]

# transformers and bitsandbytes would download kernels from the Hub through the `kernels` package. No fingerprint covers
# that code, and an offline worker cannot get it. With None in `sys.modules`, importing the package fails.
sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
os.environ["USE_HUB_KERNELS"] = "NO"
# bitsandbytes then warns that the package is absent, and uses its own kernels.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def load_engine(settings: Settings, stage_config: StageConfig) -> Engine:
    """Downloads and loads the model and adapters. Raises SetupError."""
    from workup_worker.engine.loading.build import load

    return load(settings, stage_config)


def load_generator(settings: Settings, stage_config: StageConfig) -> Generator:
    """Returns a generator on the vLLM server that the settings name, or else on a local engine. Raises SetupError."""
    if settings.vllm_url:
        from workup_worker.engine.vllm.load import load

        return load(settings, stage_config)
    return LocalGenerator(load_engine(settings, stage_config), settings.step_timeout_seconds)


def host_releases(settings: Settings, stage_config: StageConfig, generator: Generator) -> "ReleaseHost | None":
    """Returns None for a vLLM server, which only has the adapters that it was started with."""
    if not isinstance(generator, LocalGenerator):
        return None
    from workup_worker.engine.releases.host import ReleaseHost

    return ReleaseHost(settings, stage_config, generator)
