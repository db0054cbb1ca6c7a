"""Signs a chain's head, but only one that extends the last that it signed, which it keeps on disk.

So whoever can write to Redis, but not to the API's disk, cannot get a rewritten ledger signed.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from workup.audit import Head, HeadKind, LedgerError, Verdict, entries, load_or_make_key, make_head, verify
from workup.store import Database, ledger
from workup.system import LOOPBACK, is_loopback, lock_on, write_private
from workup.types import hash_text


class Signer:
    def __init__(self, db: Database, kind: HeadKind = "head") -> None:
        self._db, self._folder = db, db.settings.data_dir
        self.kind, self.chain, self._name = kind, ledger.CHAIN_OF[kind], f"signed-{kind.replace('_', '-')}"
        self._key = load_or_make_key(db.settings.ledger_key_file) if db.settings.ledger_key_file else None

    @property
    def public_key(self) -> str | None:
        return self._key.public_key().public_bytes_raw().hex() if self._key else None

    def last_signed(self) -> Head | None:
        return max(self._signed().values(), key=lambda head: head.count, default=None)

    def head(self) -> Head:
        """Raises `LedgerError` if the ledger is not the last signed one with entries added."""
        if self._key is None:
            return make_head(ledger.head(self._db, self.chain), None, self.kind)
        with lock_on(self._folder / f"{self._name}.json"):
            signed = self._signed()
            self._check(signed.values())
            last = max(signed.values(), key=lambda head: head.count, default=None)
            link = last.link if last else entries.START
            for line in ledger.lines(self._db, link.count + 1, ledger.count(self._db, self.chain), self.chain):
                link = entries.follow(link, entries.parse(line))
            unchanged = last and (last.link, last.public_key) == (link, self.public_key)
            head = last if last and unchanged else make_head(link, self._key, self.kind)
            for file in self._files():
                if signed.get(file) != head:
                    write_private(file, head.model_dump_json())
            return head

    def export(self, head: Head) -> Iterator[str]:
        yield from ledger.lines(self._db, 1, head.count, self.chain)
        yield head.model_dump_json()

    def verify(self) -> Verdict:
        known = self.last_signed()
        try:
            return verify(self.export(self.head()), self.public_key, known, kind=self.kind)
        except LedgerError as error:
            count = ledger.count(self._db, self.chain)
            return Verdict(ok=False, entries=count, problem=error.message, first_bad_entry=error.seq)

    def _signed(self) -> dict[Path, Head]:
        return {file: Head.model_validate_json(file.read_text()) for file in self._files() if file.exists()}

    def _files(self) -> list[Path]:
        """A data folder may serve several ledgers. One is known by its first entry, and by the address that holds it.

        The first finds a backup that was restored elsewhere, and the second a ledger that was emptied or replaced.
        """
        url, marks = urlsplit(self._db.url), [""]
        if self._db.settings.redis_url:
            host = LOOPBACK if is_loopback(url.hostname or "") else url.hostname
            usual = f"{host}:{url.port or 6379}/{self._db.number}"
            marks = [f"-{hash_text(place)[:12]}" for place in (f"{url.hostname}:{url.port}{url.path}", usual)]
        for first in ledger.lines(self._db, 1, 1, self.chain):
            marks.append(f"-of-{hash_text(first)[:12]}")
        return [self._folder / f"{self._name}{mark}.json" for mark in dict.fromkeys(marks)]

    def _check(self, signed: Iterable[Head]) -> None:
        for head in signed:
            if not ledger.holds(self._db, head.link, self.chain):
                raise LedgerError(
                    f"The ledger no longer holds entry {head.count} as it was last signed. If it was put back from an "
                    f"older copy, keep {self._name}*.json for your auditor and move them out of the API's data folder.",
                    head.count,
                )
