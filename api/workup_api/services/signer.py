"""Signs the ledger's head, but only one that extends the last that it signed, which it keeps on disk.

So whoever can write to Redis, but not to the API's disk, cannot get a rewritten ledger signed.
"""

from pathlib import Path
from urllib.parse import urlsplit

from workup.audit import Head, LedgerError, Link, entries, load_or_make_key, make_head
from workup.store import Database, ledger
from workup.system import lock_on, write_private
from workup.types import hash_text


class Signer:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._key = load_or_make_key(db.settings.ledger_key_file) if db.settings.ledger_key_file else None

    @property
    def public_key(self) -> str | None:
        return self._key.public_key().public_bytes_raw().hex() if self._key else None

    def last_signed(self) -> Head | None:
        return Head.model_validate_json(self._file.read_text()) if self._file.exists() else None

    def head(self) -> Head:
        """Raises `LedgerError` if the ledger is not the last signed one with entries added."""
        if self._key is None:
            return make_head(ledger.head(self._db), None)
        with lock_on(self._file):
            last = self.last_signed()
            link = self._extend(last.link if last else entries.START)
            if last and (last.link, last.public_key) == (link, self.public_key):
                return last
            head = make_head(link, self._key)
            write_private(self._file, head.model_dump_json())
            return head

    @property
    def _file(self) -> Path:
        """One for each Redis that this data folder has served."""
        url = urlsplit(self._db.url)
        place = f"-{hash_text(f'{url.hostname}:{url.port}{url.path}')[:12]}" if self._db.settings.redis_url else ""
        return self._db.settings.data_dir / f"signed-head{place}.json"

    def _extend(self, link: Link) -> Link:
        if link.count and (ledger.entry(self._db, link.count) or {}).get("hash") != link.hash:
            raise LedgerError(
                f"The ledger no longer holds entry {link.count} as it was last signed. If Redis was restored from a "
                f"backup, keep {self._file.name} for your auditor and move it out of the API's data folder.",
                link.count,
            )
        for line in ledger.lines(self._db, link.count + 1, ledger.count(self._db)):
            link = entries.follow(link, entries.parse(line))
        return link
