"""Runs a back end's first self-check in a child process, and keeps the verdict.

A faulty kernel breaks CUDA for its whole process, after which the worker could not fall back to another runner. Only a
pass, a wrong result and a kernel's fault are remembered. Any other failure, such as a busy device or a missing library,
is tried again at the next start.
"""

import contextlib
import json
import pickle
import signal
import subprocess
import sys
import traceback

import structlog
import torch

from workup.errors import SetupError
from workup.system import Settings
from workup_worker.engine.backends import BackendEntry
from workup_worker.engine.failures import first_line, is_kernel_fault
from workup_worker.engine.models import Unsupported
from workup_worker.engine.runners.paged.load import check_key, load_fast_runner
from workup_worker.engine.types import ModelSources

log = structlog.get_logger()

# Long enough to quantise a large model and compile every kernel. A kernel that hangs ends here.
_TIMEOUT_SECONDS = 1800
_LOGGED_CHARACTERS = 8000
_VERDICT_PREFIX = "verdict: "


def require_trial(settings: Settings, sources: ModelSources, entry: BackendEntry, force: bool = False) -> None:
    """Raises Unsupported unless the back end passes with this device, code and model.

    `force` ignores a stored verdict.
    """
    entry.require(torch.device(sources.device))
    if sources.device.partition(":")[0] not in entry.trial_devices:
        return
    file = settings.cache_dir / "verdicts" / f"{check_key(settings, sources, entry)}.json"
    try:
        fault, kept = json.loads(file.read_bytes())["fault"], not force
    except (OSError, ValueError, KeyError, TypeError):
        kept = False
    if not kept:
        fault, lasting = _run_child(settings, sources, entry)
        if lasting:
            with contextlib.suppress(OSError):  # A read-only cache only makes the next start slower.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps({"fault": fault}))
    if fault:
        raise Unsupported(f"{fault} at an earlier start (`workup check-device` tries it again)" if kept else fault)


def _run_child(settings: Settings, sources: ModelSources, entry: BackendEntry) -> tuple[str | None, bool]:
    """Returns the fault, if any, and whether another try would end the same way."""
    command, given = (
        [sys.executable, "-P", "-X", "faulthandler", "-m", __name__],
        pickle.dumps((settings, sources, entry)),
    )
    try:
        child = subprocess.run(command, input=given, capture_output=True, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as expired:
        _log_output(entry, expired.stderr or b"")
        return f"its self-check did not end in {_TIMEOUT_SECONDS // 60} minutes", True
    _, marked, said = child.stdout.decode(errors="replace").rpartition(_VERDICT_PREFIX)
    if not marked:
        _log_output(entry, child.stderr)
        how = signal.strsignal(-child.returncode) if child.returncode < 0 else f"exit status {child.returncode}"
        return f"its self-check crashed ({how})", False
    verdict = json.loads(said.splitlines()[0])
    if "setup_error" in verdict:
        raise SetupError(verdict["setup_error"])
    if verdict["fault"]:
        _log_output(entry, child.stderr)
    return verdict["fault"], verdict["lasting"]


def _log_output(entry: BackendEntry, output: bytes) -> None:
    """The child has read no job, so its output holds no patient text."""
    log.warning("self_check_failed", backend=entry.name, output=output.decode(errors="replace")[-_LOGGED_CHARACTERS:])


def _verdict_in_child(settings: Settings, sources: ModelSources, entry: BackendEntry) -> dict[str, object]:
    try:
        fault = load_fast_runner(settings, sources, entry, force=True)[1].fault
    except SetupError as error:
        return {"setup_error": error.message}
    except Unsupported as reason:
        return {"fault": str(reason), "lasting": False}
    except Exception as error:
        traceback.print_exc()
        fault = f"it failed to start ({type(error).__name__}: {first_line(error)})"
        return {"fault": fault, "lasting": is_kernel_fault(error)}
    return {"fault": fault and f"it failed its self-check, as {fault}", "lasting": True}


if __name__ == "__main__":
    print(_VERDICT_PREFIX + json.dumps(_verdict_in_child(*pickle.load(sys.stdin.buffer))), flush=True)
