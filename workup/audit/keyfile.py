"""The ledger's key, as PEM files: the private one for the API, and the public one beside it for auditors."""

import re
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from workup.errors import SetupError
from workup.system import file_lock, read_text, write_private

_IS_HEX = re.compile(r"[0-9a-fA-F]{64}").fullmatch


def load_or_make_key(path: Path) -> Ed25519PrivateKey:
    try:
        if not path.exists():
            with file_lock(path):
                if not path.exists():
                    _make_key(path)
        return parse_private_key(path.read_text("utf-8-sig", "replace"), str(path))
    except OSError as error:
        raise SetupError(f"Cannot use the ledger key {path}: {error.strerror}. Check WORKUP_LEDGER_KEY_FILE.") from None


def parse_private_key(text: str, source: str) -> Ed25519PrivateKey:
    """Reads a key in PEM form, or as 32 bytes in hex."""
    if _IS_HEX(text := text.strip()):
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(text))
    try:
        key = pem.load_pem_private_key(text.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise SetupError(f"{source} is not an unencrypted Ed25519 key in PEM form, or as 64 hex digits. Correct it.")
    return key


def _make_key(path: Path) -> None:
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    write_private(path.with_name(f"{path.name}.pub"), public.decode())
    write_private(path, key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode())


def is_valid_signature(signature: str | None, message: bytes, public_key: str) -> bool:
    """Verifies an Ed25519 signature. The signature and the key are in hex."""
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(bytes.fromhex(signature or ""), message)
    except (InvalidSignature, ValueError):
        return False
    return True


def read_public_key(hex_or_path: str) -> str:
    """Returns a public key in hex, given either the hex itself or a file that holds hex or PEM."""
    if _IS_HEX(text := hex_or_path) or _IS_HEX(text := read_text(hex_or_path).strip()):
        return text.lower()
    try:
        key = pem.load_pem_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise SetupError(f"{hex_or_path} holds no Ed25519 public key. Give the .pub file, or its 64 hex digits.")
    return key.public_bytes_raw().hex()
