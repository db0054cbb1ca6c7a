"""`python -m workup_worker`: one worker, with its settings from the environment."""

import sys

from workup.errors import SetupError
from workup.system import load_settings
from workup_worker.main import run_worker

if __name__ == "__main__":
    try:
        sys.exit(run_worker(load_settings()))
    except SetupError as error:
        sys.exit(f"Error: {error}")
