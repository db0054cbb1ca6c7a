"""Encrypts stored text with AES-256-GCM, under the keys in the text key file.

The file has a key on each line, in hex, and the newest is last. A stored value names its key, and is bound to its
place, so that it cannot be passed off as another job's.
"""

import base64
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from workup.store.connection import Unusable
from workup.system import Settings, drafting
from workup.types import hash_text

_ENCRYPTED = re.compile("\x01([0-9a-f]{16}):")
_KEY = re.compile("[0-9a-f]{64}")
_NONCE_BYTES = 12


def encrypt_bytes(key: bytes, plain: bytes, place: str) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plain, place.encode())


def decrypt_bytes(key: bytes, stored: bytes, place: str) -> bytes:
    """Raises `ValueError` if it was changed or moved."""
    try:
        return AESGCM(key).decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], place.encode())
    except InvalidTag:
        raise ValueError("The stored value does not decrypt.") from None


def new_key() -> bytes:
    return AESGCM.generate_key(256)


def key_of(stored: str) -> str | None:
    """The id of the key that a stored value needs. None if it is in the clear."""
    return found[1] if (found := _ENCRYPTED.match(stored)) else None


class Keyring:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._keys: dict[str, bytes] = {}

    @property
    def path(self) -> Path:
        """The setting, else where `workup serve` last had it, else its usual place."""
        note = self._settings.text_key_note
        return self._settings.text_key_file or (Path(note.read_text()) if note.exists() else note.with_suffix(""))

    def load(self) -> list[str]:
        """The ids of the keys that the file now holds, oldest first. A key that was read before stays usable."""
        found = {hash_text(f"text key {line}")[:16]: bytes.fromhex(line) for line in self._lines()}
        self._keys = self._keys | found
        return list(found)

    @property
    def held(self) -> Collection[str]:
        return self._keys.keys()

    def require(self, key_id: str) -> None:
        if key_id in self.held or key_id in self.load():
            return
        cause = "holds other keys" if self.path.exists() else "does not exist"
        raise Unusable(
            f"The stored text is encrypted under the key {key_id}, and {self.path} {cause}. "
            "Set WORKUP_TEXT_KEY_FILE to the file that holds it."
        )

    def add(self) -> str:
        """Makes a key, and returns its id. The caller holds the file's lock."""
        path = self.path.resolve()
        try:
            with drafting(path) as draft:
                draft.write_text("".join(f"{line}\n" for line in [*self._lines(), new_key().hex()]))
                # Whoever could read the file must still be able to, though root may be doing this.
                if path.exists():
                    shutil.copymode(path, draft)
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        except OSError as error:
            raise self._unusable(error) from None
        return self.load()[-1]

    def encrypt(self, key_id: str, text: str, place: str) -> str:
        """The last character ends the value, so that several can be joined."""
        return f"\x01{key_id}:{base64.b64encode(encrypt_bytes(self._keys[key_id], text.encode(), place)).decode()};"

    def decrypt(self, stored: str, place: str) -> str:
        """Of one value or several joined. Raises `ValueError` if it was changed, or its key is not held."""
        parts = []
        for value in stored.removesuffix(";").split(";"):
            if (key := self._keys.get(key_of(value) or "")) is None:
                raise ValueError("The stored value names no key that is held.")
            parts.append(decrypt_bytes(key, base64.b64decode(value.partition(":")[2]), place).decode())
        return "".join(parts)

    def _lines(self) -> list[str]:
        try:
            lines = self.path.read_text("utf-8-sig", "replace").lower().split()
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._unusable(error) from None
        if not (lines and all(map(_KEY.fullmatch, lines))):
            raise Unusable(f"{self.path} is no text key file, which has 64 hex digits on each line. Restore it.")
        return lines

    def _unusable(self, error: OSError) -> Unusable:
        return Unusable(f"Cannot use the text key {self.path}: {error.strerror}. Check WORKUP_TEXT_KEY_FILE.")
