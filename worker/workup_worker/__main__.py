"""`python -m workup_worker`: runs one worker, with its settings from the environment.

`workup serve` starts it before the database and Redis are ready, and passes a pipe that it closes once they are.
"""

import gc
import importlib
import os
import sys

# Imports create a million objects that are never freed. Garbage collection among them would take a sixth of the
# start-up time.
_THRESHOLD_WHILE_LOADING = 1_000_000


def main() -> int | str:
    usual = gc.get_threshold()
    gc.set_threshold(_THRESHOLD_WHILE_LOADING)

    def loaded() -> None:
        # Freeze those objects, because a later collection that walked them all would stall every job.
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
