"""A signed Merkle root, as C2SP's `tlog-checkpoint` and `signed-note` define it, so that other tools can check it."""

import hashlib
from base64 import b64decode, b64encode
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from workup.audit.keyfile import is_valid_signature

_ED25519 = b"\1"


class Checkpoint(NamedTuple):
    size: int
    root: bytes


def sign(checkpoint: Checkpoint, key: Ed25519PrivateKey) -> str:
    body, name, key_id = _note_parts(checkpoint, key.public_key().public_bytes_raw())
    return f"{body}\n— {name} {b64encode(key_id + key.sign(body.encode())).decode()}\n"


def verify_note(note: str, public_key: str) -> Checkpoint | None:
    """Parses a signed note. Returns None unless it is a checkpoint that this key signed."""
    try:
        _, size, root, _, line, _ = note.split("\n")
        found, signature = Checkpoint(int(size), b64decode(root)), b64decode(line.rpartition(" ")[2])[4:]
        body, name, key_id = _note_parts(found, bytes.fromhex(public_key))
    except ValueError:
        return None
    is_canonical = note == f"{body}\n— {name} {b64encode(key_id + signature).decode()}\n"
    return found if is_canonical and is_valid_signature(signature.hex(), body.encode(), public_key) else None


def _note_parts(checkpoint: Checkpoint, public_key: bytes) -> tuple[str, str, bytes]:
    """Returns the text to sign, the name that the ledger and its key share, and the key's id."""
    name = f"workup/{hashlib.sha256(public_key).hexdigest()[:16]}"
    key_id = hashlib.sha256(f"{name}\n".encode() + _ED25519 + public_key).digest()[:4]
    return f"{name}\n{checkpoint.size}\n{b64encode(checkpoint.root).decode()}\n", name, key_id
