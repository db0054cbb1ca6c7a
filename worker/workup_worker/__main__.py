"""`python -m workup_worker`: one worker, with its settings from the environment.

`workup serve` starts it before the store is ready, and names a pipe that it closes when the worker may go on.
"""

import gc
import importlib
import os
import sys

# Imports make a million objects that never die, and collecting among them would be a sixth of the start.
_THRESHOLD_WHILE_LOADING = 1_000_000


def main() -> int | str:
    usual = gc.get_threshold()
    gc.set_threshold(_THRESHOLD_WHILE_LOADING)

    def loaded() -> None:
        # A later collection that walked them all would stall every job.
        gc.freeze()
        gc.set_threshold(*usual)

    from workup.errors import SetupError
    from workup.system import load_settings
    from workup_worker.main import run_worker

    for pipe in sys.argv[1:]:
        importlib.import_module("workup_worker.engine.loading.build")
        os.read(int(pipe), 1)
    try:
        return run_worker(load_settings(), loaded)
    except SetupError as error:
        return f"Error: {error}"


if __name__ == "__main__":
    sys.exit(main())
