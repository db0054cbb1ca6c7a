"""Runs a whole forward pass on several threads, in one call that holds no GIL.

Each thread takes tasks from its own share of a phase, and then steals from the other threads' shares. A phase ends when
its tasks are done, without waiting for every thread to arrive, so a thread that the system has descheduled delays only
its current task. A waiting thread spins briefly and then yields its core.
"""

import hashlib
import os
import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types

from . import records
from .attention import attend, write_kv
from .int16_matmul import USE_INT16
from .layers import gather, norm, project, round_rows, shrink
from .records import ATTEND, GATED, NORM, NORM_ROWS, PROJECT, ROUND, SHRINK, TASK_ROWS, WRITE_KV
from .vectors import I32, I64, call, llvm_intrinsic, pointer, record_reader

CACHE_LINE = 64
_SPINS, _YIELDS = 200, 2000
_SOURCE_SHA256 = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()

step_at, phase_at, view_at = map(record_reader, (records.STEP, records.PHASE, records.VIEW))


@llvm_intrinsic(types.int64(types.int64, types.int64))
def _atomic_add(builder: Any, address: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", pointer(builder, I64, address), amount, "acq_rel")


@llvm_intrinsic(types.int64(types.int64))
def _atomic_load(builder: Any, address: Any) -> Any:
    return builder.load_atomic(pointer(builder, I64, address), "acquire", 8)


@llvm_intrinsic(types.void(types.int64))
def _back_off(builder: Any, turn: Any) -> None:
    with builder.if_else(builder.icmp_signed("<", turn, I64(_SPINS))) as (spin, rest):
        with spin:
            if platform.machine() == "x86_64":
                call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        with rest, builder.if_else(builder.icmp_signed("<", turn, I64(_SPINS + _YIELDS))) as (give_way, sleep):
            with give_way:
                call(builder, "sched_yield", I32)
            with sleep:
                call(builder, "usleep", I32, I32(50))


def compile_cached(function: Callable[..., Any], signature: str) -> Any:
    """Numba caches the code beside the source, or in the user's cache folder.

    If neither is writable, it is not cached.
    """
    options = {"nogil": True, "_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except (RuntimeError, OSError):
        return numba.njit(signature, **options)(function)


def _compile_work(version: int) -> Any:
    # Numba invalidates its cache only when this file changes. `version` is a hash of every file in this package, and is
    # part of the cache's key.
    def work(address: int, thread: int) -> int:
        step = step_at(address, 0)
        scratch = step.scratch + thread * step.scratch_bytes
        for index in range(step.phase_count):
            phase = phase_at(step.phases, index)
            view, kind = view_at(step.views, phase.scope), phase.kind
            if kind == PROJECT:
                tasks = phase.tiles // (2 if phase.finish == GATED else 1) * -(-view.rows // TASK_ROWS)
            elif kind == SHRINK:
                tasks = view.span_count * phase.ranks
            elif kind in (NORM, ROUND):
                tasks = -(-view.rows // NORM_ROWS)
            elif kind == WRITE_KV:
                tasks = step.kv_heads
            else:
                tasks = view.run_count * (step.kv_heads if kind == ATTEND else 1)

            done, mine = step.counters + index * (step.threads + 1) * CACHE_LINE, 0
            for turn in range(step.threads):
                owner = (thread + turn) % step.threads
                first, end = tasks * owner // step.threads, tasks * (owner + 1) // step.threads
                taken = done + (owner + 1) * CACHE_LINE
                while first + _atomic_load(taken) < end:
                    task = first + _atomic_add(taken, 1)
                    if task >= end:
                        break
                    if kind == PROJECT:
                        project(step, phase, view, task, scratch)
                    elif kind == SHRINK:
                        shrink(step, phase, view, task, scratch)
                    elif kind == NORM:
                        norm(step, phase, view, task)
                    elif USE_INT16 and kind == ROUND:
                        round_rows(step, phase, view, task)
                    elif kind == WRITE_KV:
                        write_kv(step, phase, view, task, scratch)
                    elif kind == ATTEND:
                        attend(step, phase, view, task, scratch)
                    else:
                        gather(phase, view, task)
                    mine += 1
            if mine:
                _atomic_add(done, mine)
            turn = 0
            while _atomic_load(done) < tasks:
                _back_off(turn)
                turn += 1
        return version

    return compile_cached(work, "int64(int64, int64)")


_work = _compile_work(int(_SOURCE_SHA256[:15], 16))


def count_threads() -> int:
    """Returns as many threads as torch uses (OMP_NUM_THREADS, else the physical cores), within a container's quota."""
    limits = [torch.get_num_threads()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return min(limits)
    return min(*limits, max(1, quota // period))


class KernelThreadPool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._others = ThreadPoolExecutor(max(1, threads - 1), thread_name_prefix="kernels")

    def run(self, step: np.ndarray, tables: list[np.ndarray]) -> None:
        """`tables` are the arrays that the step points to.

        They are kept alive for a thread that starts after the end.
        """
        counters = np.zeros(int(step["phase_count"][0]) * (self.threads + 1) * CACHE_LINE, np.uint8)
        step["threads"], step["counters"] = self.threads, counters.ctypes.data
        joined = [
            self._others.submit(_run_helper_thread, step, thread, [counters, *tables])
            for thread in range(1, self.threads)
        ]
        _work(step.ctypes.data, 0)
        for each in joined:
            each.cancel()


def _run_helper_thread(step: np.ndarray, thread: int, _tables: list[np.ndarray]) -> None:
    _work(step.ctypes.data, thread)
