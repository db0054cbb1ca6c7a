"""Real API and worker processes that start quickly: each is forked from one that has imported their libraries."""

import gc
import multiprocessing
import os
import runpy
import sys
from contextlib import suppress

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        "tests.support.interpreter",
        "workup_api.server",
        "workup_worker.main",
        "workup_worker.engine.loading.build",
        "workup_worker.engine.loading.reference",
        "workup_worker.engine.runners.plain",
        "transformers.models.mistral.modeling_mistral",
        "bitsandbytes",
        "numba",
        "peft",
    ]
)


def _run(module, arguments, environment, folder, log):
    import torch

    gc.freeze()
    os.setsid()
    os.chdir(folder)
    # The engine set this one when it was imported, before the fork.
    environment = {"USE_HUB_KERNELS": os.environ["USE_HUB_KERNELS"], **environment}
    os.environ.clear()
    os.environ.update(environment)
    output = os.open(log, os.O_WRONLY)
    os.dup2(output, 1)
    os.dup2(output, 2)
    # torch read the variable when it was imported, before the fork.
    torch.set_num_threads(int(environment.get("OMP_NUM_THREADS") or torch.get_num_threads()))
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")


class Forked:
    """`python -m module`, with as much of Popen's interface as the tests use."""

    def __init__(self, module, arguments, environment, folder, log):
        log.touch()
        self._process = FORKS.Process(target=_run, args=(module, arguments, environment, folder, log))
        self._process.start()
        self.pid, self.log = self._process.pid, log

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)
