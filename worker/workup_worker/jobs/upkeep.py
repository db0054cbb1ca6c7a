"""What a worker does for stored text, once a second: says which keys it holds, and forgets what was erased."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from workup.store import Database, Unavailable
from workup.store.presence import Presence

log = structlog.get_logger()

_LOOK_SECONDS = 1.0


def start_upkeep(db: Database, forget: Callable[[], None]) -> None:
    def empty_caches() -> None:
        forget()
        log.info("caches_emptied")

    def keep() -> None:
        presence = Presence(db, empty_caches)
        while True:
            with suppress(Unavailable):
                presence.attend()
            time.sleep(_LOOK_SECONDS)

    if db.settings.text_key_file and not db.adopt().key:
        log.warning("text_in_the_clear", note="It is encrypted once an API has started with WORKUP_TEXT_KEY_FILE.")
    threading.Thread(target=keep, name="upkeep", daemon=True).start()
