"""The only code that touches a model. Importing it imports no torch: `load_engine` does."""

import logging
import os
import sys

from workup.stages import Lineup
from workup.system import Settings
from workup_worker.engine.engine import Engine
from workup_worker.engine.sequence import Sequence, Update

__all__ = ["Engine", "Sequence", "Update", "load_engine"]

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
