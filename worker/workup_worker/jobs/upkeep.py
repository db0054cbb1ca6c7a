"""What a worker does for stored text, once a second: says which keys it holds, and forgets what was erased."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from workup.store import Database, Unavailable, presence

log = structlog.get_logger()

_LOOK_SECONDS = 1.0


def start_upkeep(db: Database, forget: Callable[[], None]) -> None:
    def keep(erasures: int) -> None:
        while True:
            with suppress(Unavailable):
                if erasures != (erasures := presence.erasures(db)):
                    forget()
                    log.info("caches_emptied")
                presence.announce(db)
            time.sleep(_LOOK_SECONDS)

    if db.settings.text_key_file and not db.adopt().key:
        log.warning("text_in_the_clear", note="It is encrypted once an API has started with WORKUP_TEXT_KEY_FILE.")
    threading.Thread(target=keep, args=(0,), name="upkeep", daemon=True).start()
