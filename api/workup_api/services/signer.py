"""Signs the head of a hash chain, but only if it extends the last signed head, which is kept on disk.

Someone who can write to the database, but not to the API's disk, therefore cannot get a rewritten ledger signed.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from workup.audit import (
    Consistency,
    Evidence,
    Head,
    HeadKind,
    LedgerError,
    Verdict,
    entries,
    keyfile,
    ledger,
    make_head,
    merkle,
    proofs,
    verify,
)
from workup.audit.tree import StoredTree
from workup.db import Database, location
from workup.system import Settings, file_lock, write_private
from workup.types import hash_text

# A head is signed in the background after this many unsigned entries, so that no request has to check many.
_MAX_UNSIGNED_ENTRIES = 1_000


def ledger_key(settings: Settings) -> Ed25519PrivateKey:
    if settings.ledger_key:
        return keyfile.parse_private_key(settings.ledger_key.get_secret_value(), "WORKUP_LEDGER_KEY")
    path, may_generate = location.key_file(settings, "ledger", settings.ledger_key_file)
    if not (may_generate or path.exists()):
        raise location.missing_key_error("ledger", path)
    return keyfile.load_or_make_key(path)


class Signer:
    def __init__(self, db: Database, kind: HeadKind = "head") -> None:
        self._db, self._folder = db, db.settings.data_dir
        self.kind, self.table, self._name = kind, ledger.TABLE_OF[kind], f"signed-{kind.replace('_', '-')}"
        self._key = ledger_key(db.settings)
        self.public_key = self._key.public_key().public_bytes_raw().hex()

    def last_signed(self) -> Head | None:
        return max(self._signed_heads().values(), key=lambda head: head.count, default=None)

    def head(self) -> Head:
        """Raises `LedgerError` if the ledger is not the last signed one with entries added."""
        with file_lock(self._folder / f"{self._name}.json"):
            signed = self._signed_heads()
            self._require_in_chain(signed.values())
            last = max(signed.values(), key=lambda head: (head.count, bool(head.checkpoint)), default=None)
            head = self._sign_extension_of(last or self._stored_head())
            for file in self._files():
                if signed.get(file) != head:
                    write_private(file, head.model_dump_json())
            return head

    def sign_backlog(self) -> None:
        """The head is stored in the database too, for an API that has lost its disk and would check every entry."""
        if self._count() - (last.count if (last := self._stored_head()) else 0) >= _MAX_UNSIGNED_ENTRIES:
            head = self.head()
            with self._db.write() as tx:
                tx.set_setting(self.kind, head)

    def add_proofs(self, evidence: Evidence) -> Evidence:
        """Adds each entry's Merkle inclusion proof, and signs the evidence."""
        assert evidence.head
        size, root = evidence.head.count, evidence.head.root()
        with self._db.read() as tx:
            subtree = StoredTree(tx).subtree
            for each in evidence.jobs:
                each.proof = [node.hex() for node in merkle.inclusion_proof(each.entry["seq"] - 1, size, subtree)]
                if not proofs.is_included(each.entry, each.proof, size, root):
                    raise LedgerError(f"Entry {each.entry['seq']} or one near it has changed since it was signed.")
        evidence.signature = self._key.sign(evidence.signed_bytes).hex()
        return evidence

    def consistency(self, earlier: int) -> Consistency:
        """If `earlier` is longer than the ledger, no valid proof exists, and the caller's check fails."""
        head = self.head()
        with self._db.read() as tx:
            proof = merkle.consistency_proof(min(earlier, head.count), head.count, StoredTree(tx).subtree)
        return Consistency(head=head, proof=[node.hex() for node in proof])

    def export(self, head: Head) -> Iterator[str]:
        yield from ledger.lines(self._db, 1, head.count, self.table)
        yield head.model_dump_json()

    def verify(self) -> Verdict:
        known = self.last_signed()
        try:
            return verify(self.export(self.head()), self.public_key, known, kind=self.kind)
        except LedgerError as error:
            return Verdict(ok=False, entries=self._count(), problem=error.message, first_bad_entry=error.seq)

    def _sign_extension_of(self, last: Head | None) -> Head:
        """The Merkle root is computed from the last signed root and the newer entries, never from unsigned nodes."""
        has_tree = self.kind == "head"
        last = None if last and has_tree and not last.checkpoint else last
        if last and (last.count, last.public_key) == (self._count(), self.public_key):
            return last
        link, tree = last.link if last else entries.GENESIS, merkle.Frontier()
        if last and has_tree:
            with self._db.read() as tx:
                tree = merkle.Frontier(last.count, StoredTree(tx).subtree)
            if tree.root != last.root():
                raise LedgerError(f"The ledger was changed at or before entry {last.count}, which was signed.")
        for line in ledger.lines(self._db, link.count + 1, self._count(), self.table):
            link = entries.verify_next(link, entry := entries.parse(line))
            tree.append(entries.leaf_of(entry))
        return make_head(link, self._key, self.kind, tree.root if has_tree else None)

    def _stored_head(self) -> Head | None:
        """The head in the database, if this key signed it and it belongs to this hash chain."""
        with self._db.read() as tx:
            head = (stored := tx.setting(self.kind)) and Head.model_validate(stored)
            is_ours = head and head.kind == self.kind and head.is_signed_by(self.public_key)
            return head if is_ours and ledger.contains_link(tx, head.link, self.table) else None

    def _count(self) -> int:
        with self._db.read() as tx:
            return ledger.count(tx, self.table)

    def _signed_heads(self) -> dict[Path, Head]:
        return {file: Head.model_validate_json(file.read_text()) for file in self._files() if file.exists()}

    def _files(self) -> list[Path]:
        """The files that hold the last signed head.

        A data folder may serve several ledgers, so there is a file for the database's name and one for the ledger's
        first entry. The first detects a ledger that was emptied or replaced, and the second a backup that was restored
        elsewhere.
        """
        suffixes = [f"-{hash_text(self._db.name)[:12]}" if self._db.settings.database_url else ""]
        suffixes += [f"-of-{hash_text(first)[:12]}" for first in ledger.lines(self._db, 1, 1, self.table)]
        return [self._folder / f"{self._name}{suffix}.json" for suffix in suffixes]

    def _require_in_chain(self, signed: Iterable[Head]) -> None:
        for head in signed:
            with self._db.read() as tx:
                is_held = ledger.contains_link(tx, head.link, self.table)
            if not is_held:
                raise LedgerError(
                    f"The ledger no longer holds entry {head.count} as it was last signed. If it was put back from an "
                    f"older copy, keep {self._name}*.json for your auditor and move them out of the API's data folder.",
                    head.count,
                )
