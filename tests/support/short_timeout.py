"""`python -m tests.support.short_timeout MODULE ...` runs a process that gives up on a locked database sooner."""

import runpy
import sys

from workup.db import database

if __name__ == "__main__":
    database.TIMEOUT_SECONDS = 1.5
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
