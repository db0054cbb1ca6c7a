import json
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

# pytest reads this file even on a machine that has only what the kernel tests need, so the fixtures do the importing.


@pytest.fixture
def workup(capsys, monkeypatch):
    """Runs a command in this process. `train` goes on here too, in place of the program that it would become."""
    from workup.cli import main
    from workup.cli.commands import train
    from workup_worker.training.__main__ import main as run_plan

    def become(command):
        monkeypatch.setattr(sys, "argv", command[-2:])
        sys.exit(run_plan())

    monkeypatch.setattr(train, "exec_command", become)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("workup.cli.stack.servers._start", lambda *_: pytest.fail("The command started a stack."))
    monkeypatch.setenv("WORKUP_DEVICE", "cpu")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["workup", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        code = ending.value.code
        code, err = (1, f"{err}{code}\n") if isinstance(code, str) else (int(code or 0), err)
        return SimpleNamespace(code=code, out=out, err=err)

    return run


@pytest.fixture
def write_rows():
    def write(*pairs, **columns):
        """Each pair is a case and its answer."""
        rows = [
            {
                "prompt": [{"role": "user", "content": case}],
                "completion": [{"role": "assistant", "content": answer}],
                "stage": "hpi",
                "job_id": f"job-{number}",
                **columns,
            }
            for number, (case, answer) in enumerate(pairs)
        ]
        Path("rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return "rows.jsonl"

    return write
