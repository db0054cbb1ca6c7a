"""Ships releases of rank-16 adapters on a real model, through a real API and workers, and prints what it measures.

    python -m benchmarks.releases ship FOLDER      add, use and roll back under load; then restart and replay
    python -m benchmarks.releases memory FOLDER    a worker's memory over fifty releases

FOLDER keeps the adapters between runs. It exits 1 if a job fails, mixes releases or changes its bytes.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from tests.support.releases import retrain
from tests.support.site import Site
from tests.support.tiny import STAGES
from workup import Client, Workup, WorkupRequest
from workup.stages import EXAMPLE_MODEL

CASES = [f"{sign} for two days." for sign in ("Chest pain", "Fever")]
STEADY_SECONDS = 20
SCALE = 0.01


class FinishedWorkup(NamedTuple):
    case: str
    workup: Workup
    # The start and the length of each gap between two of its events.
    gaps: list[tuple[float, float]]


def make_adapter(model: str, folder: Path) -> Path:
    """An adapter as PEFT saves it: rank 16 on every linear layer, in float32."""
    if not (folder / "adapter_model.safetensors").exists():
        base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
        get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")).save_pretrained(
            folder
        )
    return folder


def write_release(template: Path, folder: Path, number: int) -> Path:
    """Saves a release's four adapters, with random weights of its own, and returns its stage file."""
    lines = [f"chain = {list(STAGES)}"]
    for index, stage in enumerate(STAGES):
        retrain(shutil.copytree(template, folder / stage, dirs_exist_ok=True), 4 * number + index, SCALE)
        seen = "{{ case }}" + (f" {{{{ {STAGES[index - 1]} }}}}" if index else "")
        lines += [f"[stages.{stage}]", f'adapter = "{stage}"', f'template = "{seen}"', 'format = "text"']
        lines += ["max_new_tokens = 12", 'on_limit = "close"']
    (folder / "stages.toml").write_text("\n".join(lines))
    return folder / "stages.toml"


@contextmanager
def start_installation(model: str, file: Path, **more: str) -> Iterator[tuple[Site, Client]]:
    # Only the quantised base stays from the last run, since a release's adapters must be new to the workers.
    shutil.rmtree((cache := file.parents[1] / "cache") / "adapters", ignore_errors=True)
    unset = {f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}
    settings = {"BASE_MODEL_ID": model, "WORKUP_STAGES": str(file), "WORKUP_CACHE_DIR": str(cache), **unset, **more}
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(Path(folder), Path(model), **settings) as site,
    ):
        site.start_api()
        yield site, Client(site.url)


def run_and_stream(client: Client, case: str) -> FinishedWorkup:
    times, item = [time.monotonic()], client.submit(WorkupRequest(case=case))
    times += [time.monotonic() for _ in client.stream(item)]
    return FinishedWorkup(
        case, client.workup(item.id), [(start, end - start) for start, end in itertools.pairwise(times)]
    )


def outputs(workup: Workup) -> tuple[str | None, ...]:
    return tuple(job.receipt and job.receipt.output_sha256 for job in workup.jobs)


def add_and_use(client: Client, file: Path, name: str) -> float:
    began = time.monotonic()
    client.add_release(file, name)
    client.use_release(name)
    return time.monotonic() - began


def ship(model: str, template: Path, folder: Path) -> bool:
    first, later = (
        write_release(template, folder / "first", 0),
        [write_release(template, folder / f"v{n}", n) for n in (2, 3, 4)],
    )
    with start_installation(model, first) as (site, client):
        workers = [site.start_worker() for _ in range(2)]
        ended, stop, changes = list[FinishedWorkup](), threading.Event(), list[tuple[float, float]]()

        def call(case: str) -> None:
            while not stop.is_set():
                ended.append(run_and_stream(client, case))

        with ThreadPoolExecutor(len(CASES)) as pool:
            callers = [pool.submit(call, case) for case in CASES]
            try:
                for name, file in ("v2", later[0]), ("v3", later[1]):
                    time.sleep(STEADY_SECONDS)
                    began = time.monotonic()
                    print(f"{name} is live under load in {add_and_use(client, file, name):.1f} s", flush=True)
                    changes.append((began, time.monotonic() + 2))
                time.sleep(STEADY_SECONDS)
                changes.append((time.monotonic(), time.monotonic() + 2))
                client.use_release("initial")
                time.sleep(STEADY_SECONDS)
            finally:
                stop.set()
            for each in callers:
                each.result()
        print(f"v4 is live on two idle workers in {add_and_use(client, later[2], 'v4'):.1f} s")
        passed = report(ended, changes)

        original = next(each.workup for each in ended if each.workup.release == "initial")
        for process in *workers, site.api:
            site.kill(process)
        write_release(template, first.parent, 99)
        shutil.rmtree(folder / "cache" / "adapters")
        site.start_api(site.port)
        site.start_worker()
        again = client.wait(client.replay(original))
        same = sum(bool(job.replay and job.replay.identical and not job.replay.differences) for job in again.jobs)
        print(f"After a restart on an overwritten folder, {same} of {len(again.jobs)} jobs replay with no difference")
        return passed and same == len(again.jobs)


def report(ended: list[FinishedWorkup], changes: list[tuple[float, float]]) -> bool:
    failed = sum(job.status != "succeeded" for each in ended for job in each.workup.jobs)
    mixed = sum(len({job.receipt and job.receipt.release for job in each.workup.jobs}) > 1 for each in ended)
    written, longest = defaultdict(set), defaultdict[bool, float](float)
    for case, workup, gaps in ended:
        written[workup.release or "initial", case].add(outputs(workup))
        for start, seconds in gaps:
            changing = any(start < end and began < start + seconds for began, end in changes)
            longest[changing] = max(longest[changing], seconds)
    varied, releases = sum(len(each) > 1 for each in written.values()), sorted({name for name, _ in written})
    print(f"{len(ended)} work-ups on {', '.join(releases)}: {failed} jobs failed, and {mixed} mixed releases")
    print(f"{varied} of {len(written)} pairs of a case and a release gave more than one answer")
    print(f"A stream's longest gap was {longest[True]:.2f} s during a change, and {longest[False]:.2f} s otherwise")
    return not (failed or mixed or varied)


def memory(model: str, template: Path, folder: Path, count: int) -> bool:
    with start_installation(model, write_release(template, folder / "first", 0), OMP_NUM_THREADS="2") as (site, client):
        worker, succeeded = psutil.Process(site.start_worker().pid), True
        for number in range(1, count + 1):
            seconds = add_and_use(client, write_release(template, folder / "next", number), f"v{number}")
            request = WorkupRequest(case=CASES[0], max_new_tokens=2)
            succeeded &= client.wait(client.submit(request)).status == "succeeded"
            if number > 2:
                # Only so that the database stays small. It takes nothing out of a worker's memory.
                client.retire_release(f"v{number - 2}")
            print(f"v{number}: live in {seconds:.1f} s, worker {worker.memory_info().rss / 2**20:.0f} MB", flush=True)
        return succeeded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["ship", "memory"])
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--model", default=EXAMPLE_MODEL)
    parser.add_argument("--releases", type=int, default=50)
    options = parser.parse_args()
    given = options.model, make_adapter(options.model, options.folder / "template"), options.folder
    sys.exit(not (ship(*given) if options.what == "ship" else memory(*given, options.releases)))


if __name__ == "__main__":
    main()
