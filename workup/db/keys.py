"""AES-256-GCM, and the text keys that wrap (encrypt) each record's data key.

Text keys are written in hex, oldest first: one on each line of the key file, or separated by commas in the variable.
"""

import os
import re
import shutil
from collections.abc import Collection

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from workup.db.errors import KeyUnavailable
from workup.db.location import key_file, missing_key_error
from workup.system import Settings, atomic_write, file_lock
from workup.types import hash_text

_KEY = re.compile("[0-9a-f]{64}")
_NONCE_BYTES = 12
_ID_BYTES = 8
_PADDING_BYTES = 256


def encrypt(key: bytes, plain: bytes, associated_data: str) -> bytes:
    """`associated_data` binds the ciphertext to its location, so that it cannot be passed off as another job's."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, plain, associated_data.encode())


def decrypt(key: bytes, stored: bytes, associated_data: str) -> bytes:
    """Raises `ValueError` if the ciphertext was changed, or was encrypted with other associated data."""
    try:
        return AESGCM(key).decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], associated_data.encode())
    except InvalidTag:
        raise ValueError("The stored value does not decrypt.") from None


def pad(plain: bytes) -> bytes:
    """Pads to a multiple of 256 bytes.

    Ciphertext may stay in a file after its key is destroyed, and its exact length would tell short texts apart.
    """
    return plain + b"\x80" + bytes(-(len(plain) + 1) % _PADDING_BYTES)


def unpad(plain: bytes) -> bytes:
    return plain.rstrip(b"\0")[:-1]


def new_key() -> bytes:
    return AESGCM.generate_key(256)


def wrapping_key_id(wrapped: bytes) -> str:
    return wrapped[:_ID_BYTES].hex()


class Keyring:
    def __init__(self, settings: Settings) -> None:
        self._value = settings.text_key and settings.text_key.get_secret_value()
        self.path, self._may_generate = key_file(settings, "text", settings.text_key_file)
        self._keys: dict[str, bytes] = {}

    @property
    def is_file(self) -> bool:
        return not self._value

    @property
    def source(self) -> str:
        return str(self.path) if self.is_file else "WORKUP_TEXT_KEY"

    @property
    def loaded_ids(self) -> Collection[str]:
        return self._keys.keys()

    def load(self) -> list[str]:
        """Reads the key file or variable, and returns its key ids, oldest first.

        Keys that were read earlier stay usable.
        """
        found = {hash_text(f"text key {line}")[: 2 * _ID_BYTES]: bytes.fromhex(line) for line in self._lines()}
        self._keys = self._keys | found
        return list(found)

    def key(self, key_id: str) -> bytes:
        """Returns the key with this id, reloading the source if necessary. Raises `KeyUnavailable`."""
        if key_id not in self._keys and key_id not in self.load():
            cause = "holds other keys" if self._value or self.path.exists() else "does not exist"
            raise KeyUnavailable(
                f"The stored text is encrypted under the key {key_id}, and {self.source} {cause}. "
                "Set WORKUP_TEXT_KEY to that key, or WORKUP_TEXT_KEY_FILE to the file that holds it."
            )
        return self._keys[key_id]

    def newest_or_generate(self) -> str:
        """Returns the newest key's id, and generates a key if there is none.

        Call it only for a database that has no key yet. Otherwise a new key could silently replace a lost one.
        """
        if key_ids := self.load():
            return key_ids[-1]
        if not self._may_generate:
            raise missing_key_error("text", self.path)
        try:
            with file_lock(self.path):
                return (self.load() or [self.add()])[-1]
        except OSError as error:
            raise self._key_file_error(error) from None

    def add(self) -> str:
        """Appends a new key to the file, and returns its id. The caller must hold the file's lock."""
        path = self.path.resolve()
        try:
            with atomic_write(path) as draft:
                draft.write_text("".join(f"{line}\n" for line in [*self._lines(), new_key().hex()]))
                # Keep the file's mode and owner, so that the server can still read it after root rotates the key.
                if path.exists():
                    shutil.copymode(path, draft)
                    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        except OSError as error:
            raise self._key_file_error(error) from None
        return self.load()[-1]

    def wrap(self, key_id: str, data_key: bytes, record_id: str) -> bytes:
        return bytes.fromhex(key_id) + encrypt(self.key(key_id), data_key, record_id)

    def unwrap(self, wrapped: bytes, record_id: str) -> bytes:
        """Raises `KeyUnavailable` if the text key is missing, and `ValueError` if the wrapped key was changed."""
        return decrypt(self.key(wrapping_key_id(wrapped)), wrapped[_ID_BYTES:], record_id)

    def _lines(self) -> list[str]:
        try:
            text = self._value or self.path.read_text("utf-8-sig", "replace")
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._key_file_error(error) from None
        lines = text.replace(",", " ").lower().split()
        if not (lines and all(map(_KEY.fullmatch, lines))):
            raise KeyUnavailable(f"{self.source} does not hold a text key of 64 hex digits. Restore or correct it.")
        return lines

    def _key_file_error(self, error: OSError) -> KeyUnavailable:
        return KeyUnavailable(f"Cannot use the text key {self.path}: {error.strerror}. Check WORKUP_TEXT_KEY_FILE.")
