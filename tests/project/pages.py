"""Takes examples out of the manual's pages and runs them, so that a page cannot drift from the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def blocks(page, language):
    """The page's code blocks in this language, in order."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def bash(site, script, **more):
    """Runs the script with the site's settings, and returns what it printed. Any failing command fails the test."""
    environment = os.environ | site.environment | {"PATH": PATH, **more}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
