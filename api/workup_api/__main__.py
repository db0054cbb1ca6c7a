"""`python -m workup_api HOST PORT`: the API under gunicorn, with its settings from the environment."""

import sys

from workup.errors import SetupError
from workup.system import load_settings
from workup_api.server import serve

if __name__ == "__main__":
    try:
        serve(load_settings(), sys.argv[1], int(sys.argv[2]))
    except SetupError as error:
        sys.exit(f"Error: {error}")
