"""Runs a command for no longer than whoever started this script. Run by path, with the standard library alone.

The parent holds the other end of standard input, so its death, however sudden, shows here as the end of that file.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

_GRACE_SECONDS = 2
_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    """For when this script is itself killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def main(command: list[str]) -> int:
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, close_fds=False, process_group=0, preexec_fn=_die_with_parent
    )

    def kill_all() -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    def outlive_nobody() -> None:
        os.read(0, 1)
        child.terminate()
        threading.Event().wait(_GRACE_SECONDS)
        kill_all()

    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    threading.Thread(target=outlive_nobody, daemon=True).start()
    status = child.wait()
    kill_all()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
