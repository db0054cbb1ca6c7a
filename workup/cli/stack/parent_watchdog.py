"""Runs a command, and kills it when the process that started this script dies.

The parent holds the other end of standard input, so its death shows here as end-of-file, even after SIGKILL. The script
is run by its path, and may import only the standard library.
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
    """Has Linux kill the command if this script is itself killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def main(command: list[str]) -> int:
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, close_fds=False, process_group=0, preexec_fn=_die_with_parent
    )

    def kill_all() -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    def stop_when_parent_dies() -> None:
        os.read(0, 1)
        child.terminate()
        threading.Event().wait(_GRACE_SECONDS)
        kill_all()

    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    threading.Thread(target=stop_when_parent_dies, daemon=True).start()
    status = child.wait()
    kill_all()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
