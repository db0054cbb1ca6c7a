"""The stage file, the stages that an installation serves, and how a request becomes a prompt."""

from .config import (
    EXAMPLE_FOLDER,
    EXAMPLE_MODEL,
    EXAMPLE_NOTICE,
    StageConfig,
    initial_manifest,
    load_stage_config,
    no_adapter_message,
)
from .definition import AdapterFiles, NewRelease, ReleaseDefinition, StoredFile
from .resolution import StageContext, adapt_to_engine, check_request, messages_with_attachments, resolve_generation
from .stage_file import Stage
