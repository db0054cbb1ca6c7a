"""Handles media that a row holds inline, as content parts.

The base64 is sent, but left out of the journal and tables.
"""

import json
import re
from typing import Any

from workup.datasets.records import Cell
from workup.types import strict_json

_OPENS_AS_PARTS = re.compile(
    r"""\s*\[\s*\{\s*["']type["']\s*:\s*["'](text|file|(image|video|audio)_url|input_audio|prompt_embeds)["']"""
)
# Base64 in JSON or a Python literal: either after a data URL's header, or bare as audio and embeddings are.
_DATA = re.compile(
    r"""(;base64,|["'](?:data|file_data|input_audio|file)["']\s*:\s*["'](?=[A-Za-z0-9+/\\]{64}))"""
    r"""((?:[A-Za-z0-9+/=]++|\\[/nr])++)"""
)


def has_content_parts(cell: str) -> bool:
    return bool(_OPENS_AS_PARTS.match(cell))


def as_chat(given: list[Any]) -> list[Any]:
    """Wraps a bare list of content parts in one user message."""
    is_part = isinstance(given[0], dict) and "type" in given[0] and "role" not in given[0]
    return [{"role": "user", "content": given}] if is_part else given


def without_media_data(value: Any) -> Any:
    """Replaces the base64 data of each media part with a short notice."""
    if isinstance(value, dict | list):
        return json.loads(without_media_data(strict_json.dumps(value)))
    if isinstance(value, Cell):
        return value if (shorter := without_media_data(value.text)) == value.text else shorter
    return _DATA.sub(_notice, value) if isinstance(value, str) else value


def _notice(found: re.Match[str]) -> str:
    return f"{found[1]}(left out: {found.end() - found.start(2):,} characters)"
