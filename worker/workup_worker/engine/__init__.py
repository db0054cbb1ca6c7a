"""The only code that touches a model. Importing it imports no torch: loading does."""

import logging
import os
import sys
from typing import TYPE_CHECKING

from workup.stages import Lineup
from workup.system import Settings
from workup_worker.engine.driver import Driver
from workup_worker.engine.engine import Engine
from workup_worker.engine.generator import Generator, Run
from workup_worker.engine.sequence import Sequence, Update

if TYPE_CHECKING:
    from workup_worker.engine.releases.host import Host

__all__ = ["Engine", "Generator", "Run", "Sequence", "Update", "host_releases", "load_engine", "load_generator"]

# transformers and bitsandbytes would fetch kernels from the Hub through this package: code that no fingerprint covers,
# and that an offline worker cannot have. With None here, it cannot be imported.
sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
os.environ["USE_HUB_KERNELS"] = "NO"
# bitsandbytes then warns that the package is absent, and uses its own kernels.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def load_engine(settings: Settings, lineup: Lineup) -> Engine:
    """Downloads and loads the model and adapters. Raises SetupError."""
    from workup_worker.engine.loading.build import load

    return load(settings, lineup)


def load_generator(settings: Settings, lineup: Lineup) -> Generator:
    """The vLLM server that the settings name, else an engine in this process. Raises SetupError."""
    if settings.vllm_url:
        from workup_worker.engine.vllm.load import load

        return load(settings, lineup)
    return Driver(load_engine(settings, lineup), settings.step_timeout_seconds)


def host_releases(settings: Settings, lineup: Lineup, generator: Generator) -> "Host | None":
    """None for a vLLM server, which has the adapters that it was started with."""
    if not isinstance(generator, Driver):
        return None
    from workup_worker.engine.releases.host import Host

    return Host(settings, lineup, generator)
