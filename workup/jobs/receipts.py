"""Encrypts the fields from which a job's text could be guessed: its hashes, their salt and its token counts.

They are stored in the `private` column, under a receipt key that survives the text's expiry and is destroyed by its
erasure. The plain columns of the same names hold only what may remain after an erasure.
"""

import json
from typing import Any

from pydantic_core import to_json

from workup.db import Row, Transaction, keys, texts
from workup.types import Receipt, Replay

PRIVATE_FIELDS = {"submitted_sha256", "original", "receipt", "replay", "salt", "prompt_tokens", "generated_tokens"}
# For a query that calls the job `j`. `decrypt_fields` needs `j.id`, `j.private` and `k.wrapped` in its row.
JOIN_KEY = "LEFT JOIN wu_data_keys k ON k.id = j.id || ' receipt'"


def key_id(record_id: str) -> str:
    return f"{record_id} receipt"


def get_or_create_key(tx: Transaction, record_id: str) -> bytes:
    """Returns the record's receipt key, and creates it if it is missing. So never call this for an erased record."""
    return texts.data_keys(tx, [key_id(record_id)]).get(key_id(record_id)) or texts.create_key(tx, key_id(record_id))


def encrypted_columns(job_id: str, fields: dict[str, Any], key: bytes) -> Row:
    """Returns the column values that store these fields."""
    plain = to_json({name: value for name, value in fields.items() if value})
    return {**public_columns(fields), "private": keys.encrypt(key, keys.pad(plain), key_id(job_id))}


def public_columns(fields: dict[str, Any]) -> Row:
    original, receipt, replay = (fields.get(name) for name in ("original", "receipt", "replay"))
    return {
        "submitted_sha256": None,
        "generated_tokens": 0,
        "original": original and original.model_copy(update={"receipt": Receipt()}),
        "receipt": receipt and receipt.without_text_hashes(),
        "replay": replay and Replay(of=replay.of, identical=replay.identical, notice=replay.notice),
    }


def decrypt_fields(tx: Transaction, row: Row) -> dict[str, Any]:
    """Returns no fields if the job was erased or its row was altered.

    Its text then matches no hash, and is not used.
    """
    if not (row["private"] and (key := texts.unwrap_data_key(tx, key_id(row["id"]), row["wrapped"]))):
        return {}
    try:
        return dict(json.loads(keys.unpad(keys.decrypt(key, row["private"], key_id(row["id"])))))
    except ValueError:
        return {}
