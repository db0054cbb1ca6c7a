"""Runs a back end's first self-check in a child process, and keeps the verdict.

A bad kernel breaks CUDA for its whole process, and the worker could then run no other way.
"""

import contextlib
import json
import pickle
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import torch

from workup.errors import SetupError
from workup.system import Settings
from workup.types import hash_structure, hash_text
from workup_worker.engine import backends
from workup_worker.engine.backends import Entry
from workup_worker.engine.failures import first_line, is_out_of_memory
from workup_worker.engine.loading.device import driver_version
from workup_worker.engine.models import Unsuited
from workup_worker.engine.runners.paged.load import load_fast_runner
from workup_worker.engine.types import Sources

# Long enough to quantise a large model and compile every kernel. A kernel that hangs ends here.
_SECONDS = 1800
# The signals by which a process dies of its own fault. Any other came from outside.
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_MARK = "verdict: "


def require_trial(settings: Settings, sources: Sources, entry: Entry, anew: bool = False) -> None:
    """Raises Unsuited unless the back end has passed with this device, code and model. `anew` ignores the past."""
    entry.require(torch.device(sources.device))
    if sources.device.partition(":")[0] not in entry.tried_on:
        return
    file = settings.cache_dir / "verdicts" / f"{_key(settings, sources, entry)}.json"
    try:
        fault, kept = json.loads(file.read_bytes())["fault"], not anew
    except (OSError, ValueError, KeyError, TypeError):
        kept = False
    if not kept:
        fault, lasting = _try(settings, sources, entry)
        if lasting:
            with contextlib.suppress(OSError):  # A read-only cache only makes the next start slower.
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps({"fault": fault}))
    if fault:
        raise Unsuited(f"{fault} at an earlier start (`workup check-device` tries it again)" if kept else fault)


def _key(settings: Settings, sources: Sources, entry: Entry) -> str:
    code = sorted((Path(backends.__file__).parent / entry.name).glob("*.py"))
    on_gpu = torch.device(sources.device).type == "cuda"
    return hash_structure(
        {
            "code": [hash_text(file.read_text("utf-8")) for file in code],
            "libraries": [torch.__version__, *map(version, ("triton", "transformers", "peft", "workup"))],
            "device": [torch.cuda.get_device_name(sources.device), driver_version()] if on_gpu else sources.device,
            "model": [settings.quantization, *(each.sha256 for each in (sources.base, *sources.adapters.values()))],
        }
    )[:32]


def _try(settings: Settings, sources: Sources, entry: Entry) -> tuple[str | None, bool]:
    """The fault, if any, and whether another try would end the same way."""
    command, given = [sys.executable, "-P", "-m", __name__], pickle.dumps((settings, sources, entry))
    try:
        child = subprocess.run(command, input=given, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return f"its self-check did not end in {_SECONDS // 60} minutes", True
    _, marked, said = child.stdout.decode(errors="replace").rpartition(_MARK)
    if not marked:
        how = signal.strsignal(-child.returncode) if child.returncode < 0 else f"exit status {child.returncode}"
        return f"its self-check crashed ({how})", -child.returncode in _CRASHES
    verdict = json.loads(said.splitlines()[0])
    if "setup_error" in verdict:
        raise SetupError(verdict["setup_error"])
    return verdict["fault"], verdict["lasting"]


def _judge(settings: Settings, sources: Sources, entry: Entry) -> dict[str, object]:
    try:
        fault = load_fast_runner(settings, sources, entry)[1].fault
    except SetupError as error:
        return {"setup_error": error.message}
    except Unsuited as reason:
        return {"fault": str(reason), "lasting": False}
    except Exception as error:
        # Memory, a file or a compiler that is missing today may be there tomorrow.
        passing = is_out_of_memory(error) or isinstance(error, OSError | subprocess.CalledProcessError)
        return {"fault": f"it failed to start ({type(error).__name__}: {first_line(error)})", "lasting": not passing}
    return {"fault": fault and f"it failed its self-check, as {fault}", "lasting": True}


if __name__ == "__main__":
    print(_MARK + json.dumps(_judge(*pickle.load(sys.stdin.buffer))), flush=True)
