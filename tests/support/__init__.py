"""Real parts, and stand-ins, that tests of several folders share."""

import gc
from pathlib import Path

# Each full collection walks all of torch's and transformers' objects.
gc.set_threshold(100_000)

ROOT = Path(__file__).parents[2]
# Sample data that a clone does not have. The tests that read it skip without it.
DATA = ROOT.parent / "shared" / "data"
