"""Real parts, and stand-ins, that tests of several folders share."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
# Sample data that a clone does not have. The tests that read it skip without it.
DATA = ROOT.parent / "shared" / "data"
