"""The only code that touches a model. Importing it imports no torch: `load_engine` does."""

import logging

from workup.settings import Settings
from workup.stages import Lineup
from workup_worker.engine.engine import Engine
from workup_worker.engine.sequence import Sequence, Update

__all__ = ["Engine", "Sequence", "Update", "load_engine"]

# On import it warns that an optional package of kernels is absent, and then uses its own.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def load_engine(settings: Settings, lineup: Lineup) -> Engine:
    """Downloads and loads the model and adapters. Raises SetupError."""
    from workup_worker.engine.loading.build import load

    return load(settings, lineup)
