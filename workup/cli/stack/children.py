"""A child process that cannot outlive this process."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_WATCHDOG = Path(__file__).with_name("parent_watchdog.py")


@dataclass
class ChildProcess:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    folder: Path | None = None
    stop_seconds: float = 10
    descriptors: list[int] = field(default_factory=list)

    def __enter__(self) -> "ChildProcess":
        # The child gets its own session, so that Ctrl-C reaches only this process, which stops its children in order.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_WATCHDOG), *self.command],
            env={**os.environ, **self.environment},
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
            pass_fds=self.descriptors,
        )
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.stdin and self._process.stdin.closed:
            return  # It has been stopped already.
        self._process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self.stop_seconds)
        finally:
            self._process.communicate()

    @property
    def exit_status(self) -> int | None:
        return self._process.poll()

    def restart(self) -> None:
        self.__exit__()
        self.__enter__()
