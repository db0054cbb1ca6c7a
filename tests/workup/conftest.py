import signal
import sys
from types import SimpleNamespace

import pytest

# pytest reads this file even on a machine that has only the kernel tests' dependencies, so imports are in the fixtures.


@pytest.fixture
def client(live):
    from workup import Client

    with Client(live.url) as client:
        yield client


@pytest.fixture
def offline(capsys, monkeypatch):
    """Runs the command in this process, to avoid starting Python. It has no server, and must not start one."""
    from workup.cli import main

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("workup.cli.stack.servers._start", lambda *_: pytest.fail("The command started a stack."))
    monkeypatch.setenv("COLUMNS", "110")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["workup", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        code = ending.value.code
        if isinstance(code, str):
            code, err = 1, f"{err}{code}\n"
        return SimpleNamespace(code=int(code or 0), out=out, err=err)

    return run


@pytest.fixture
def workup(live, offline, monkeypatch):
    """The command, on the shared server."""
    monkeypatch.setenv("WORKUP_URL", live.url)
    return offline
