"""The keys in `REMOTE_API_KEY` and `WORKUP_API_KEYS`."""

import hashlib
import re
from typing import get_args

from workup.errors import SetupError
from workup.jobs import DEFAULT_OWNER
from workup.system import Settings
from workup.types import Key, Role
from workup.types.accounts import KEY_NAME

_NAMED_KEY = re.compile(rf"({KEY_NAME}):([^:\s]+)(?::({'|'.join(get_args(Role))}))?")


def read_keys(settings: Settings) -> dict[str, Key]:
    """Indexed by each key's hash, so that the timing of a lookup reveals neither a key nor its length."""
    keys = {}
    if settings.remote_api_key:
        operator = Key(name=DEFAULT_OWNER, role="admin", source="environment")
        keys[hashlib.sha256(settings.remote_api_key.get_secret_value().encode()).hexdigest()] = operator
    listed = settings.api_keys.get_secret_value().replace(",", " ").split() if settings.api_keys else []
    for place, item in enumerate(listed, 1):
        if not (found := _NAMED_KEY.fullmatch(item)):
            roles = ", ".join(get_args(Role))
            raise SetupError(f"WORKUP_API_KEYS: item {place} is not NAME:KEY or NAME:KEY:ROLE. The roles are {roles}.")
        if (digest := hashlib.sha256(found[2].encode()).hexdigest()) in keys:
            raise SetupError(f"WORKUP_API_KEYS: the key of {found[1]} is used twice. Give each its own.")
        keys[digest] = Key.model_validate({"name": found[1], "role": found[3] or "user", "source": "environment"})
    return keys
