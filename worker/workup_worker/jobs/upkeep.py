"""What a worker does for stored text, once a second: says which keys it holds, and forgets what was erased."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from workup.store import Database, Unavailable, presence

_LOOK_SECONDS = 1.0


def start_upkeep(db: Database, forget: Callable[[], None]) -> None:
    def keep(erasures: int) -> None:
        while True:
            with suppress(Unavailable):
                if erasures != (erasures := presence.erasures(db)):
                    forget()
                presence.announce(db)
            time.sleep(_LOOK_SECONDS)

    threading.Thread(target=keep, args=(0,), name="upkeep", daemon=True).start()
