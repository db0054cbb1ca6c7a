import re
import sys

import pytest

from tests.support import ROOT
from tests.support.ports import free_port
from tests.support.site import WORKUP, Site


@pytest.mark.slow
def test_the_guides_example_runs_beside_workup_serve_with_no_settings(tmp_path, tiny_mistral):
    (example,) = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/guides/canvas.md").read_text(), re.M | re.S)
    (tmp_path / "clinic.py").write_text(example)
    machine = Site(tmp_path, tiny_mistral, WORKUP_LEDGER_KEY_FILE="", WORKUP_TEXT_KEY_FILE="")
    del machine.environment["REDIS_URL"]
    serve = machine.start(*WORKUP, "serve", "--port", str(free_port()))
    try:
        machine.ready(serve, lambda: "Console and API" in serve.log.read_text())
        machine.start(sys.executable, "-m", "celery", "-A", "clinic", "worker")
        program = machine.start(sys.executable, "clinic.py")
        assert program.wait(120) == 0, program.log.read_text()
    finally:
        serve.terminate()
        serve.wait(60)
        machine.__exit__()
    closing, opinions = program.log.read_text().splitlines()
    assert "urgent" in closing and opinions == "3 different opinions"
