"""Signs the ledger's head, but only one that extends the last that it signed, which it keeps on disk.

So whoever can write to Redis, but not to the API's disk, cannot get a rewritten ledger signed.
"""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from workup.audit import Head, LedgerError, Link, entries, load_or_make_key, make_head
from workup.store import Database, ledger
from workup.system import LOOPBACK, is_loopback, lock_on, write_private
from workup.types import hash_text


class Signer:
    def __init__(self, db: Database) -> None:
        self._db, self._folder = db, db.settings.data_dir
        self._key = load_or_make_key(db.settings.ledger_key_file) if db.settings.ledger_key_file else None

    @property
    def public_key(self) -> str | None:
        return self._key.public_key().public_bytes_raw().hex() if self._key else None

    def last_signed(self) -> Head | None:
        return max(self._signed().values(), key=lambda head: head.count, default=None)

    def head(self) -> Head:
        """Raises `LedgerError` if the ledger is not the last signed one with entries added."""
        if self._key is None:
            return make_head(ledger.head(self._db), None)
        with lock_on(self._folder / "signed-head.json"):
            signed = self._signed()
            self._check(signed.values())
            last = max(signed.values(), key=lambda head: head.count, default=None)
            link = last.link if last else entries.START
            for line in ledger.lines(self._db, link.count + 1, ledger.count(self._db)):
                link = entries.follow(link, entries.parse(line))
            unchanged = last and (last.link, last.public_key) == (link, self.public_key)
            head = last if last and unchanged else make_head(link, self._key)
            for file in self._files():
                if signed.get(file) != head:
                    write_private(file, head.model_dump_json())
            return head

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
        for first in ledger.lines(self._db, 1, 1):
            marks.append(f"-of-{hash_text(first)[:12]}")
        return [self._folder / f"signed-head{mark}.json" for mark in dict.fromkeys(marks)]

    def _check(self, signed: Iterable[Head]) -> None:
        for head in signed:
            if not self._holds(head.link):
                raise LedgerError(
                    f"The ledger no longer holds entry {head.count} as it was last signed. If Redis was restored from "
                    "a backup, keep signed-head*.json for your auditor and move them out of the API's data folder.",
                    head.count,
                )

    def _holds(self, link: Link) -> bool:
        return not link.count or (ledger.entry(self._db, link.count) or {}).get("hash") == link.hash
