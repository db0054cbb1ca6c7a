"""The stage file, the stages that an installation serves, and how a request becomes a prompt."""

from .config import EXAMPLE_FOLDER, EXAMPLE_MODEL, EXAMPLE_NOTICE, Lineup, describe, load_lineup, no_adapter_message
from .definition import AdapterFiles, Definition, NewRelease, StoredFile
from .file import Stage
from .resolution import Context, check_request, resolve, seen_messages, suited
