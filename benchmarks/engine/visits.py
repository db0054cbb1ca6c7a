"""Long visits: four stages each read one ACI-Bench dialogue and write 80 tokens, under plain or activated adapters."""

import csv
import json
import shlex
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from workup.types import Generation, Message

from .servers import Server, llama_server, workup_server
from .speed import llama_body
from .workload import STAGES, Workload

VISITS, TOKENS = 4, 80
INVOCATION = "Task:"
TASKS = ("Write the history.", "Write the examination.", "List the differential.", "Write the plan.")


def activated(workload: Workload) -> Workload:
    """The same weights as activated LoRA, in a folder of their own."""
    copy = replace(workload, folder=workload.folder / "activated")
    for stage in STAGES:
        config = (
            shutil.copytree(workload.folder / stage, copy.folder / stage, dirs_exist_ok=True) / "adapter_config.json"
        )
        invocation = {"alora_invocation_tokens": workload.tokenizer.encode(INVOCATION, add_special_tokens=False)}
        config.write_text(json.dumps(json.loads(config.read_text()) | invocation))
    return copy


def _jobs(workload: Workload, dialogue: str) -> list[Generation]:
    options = {"max_new_tokens": TOKENS, "logit_bias": {str(workload.tokenizer.eos_token_id): -100.0}}
    return [
        Generation(stage=stage, messages=[Message(role="user", content=f"{dialogue}\n{INVOCATION} {task}")], **options)
        for stage, task in zip(STAGES, TASKS, strict=True)
    ]


def _time(workload: Workload, file: Path, run: Callable[[Generation], tuple[int, int]]) -> dict[str, Any]:
    """`run` gives how many tokens a job found in the cache, and how many it wrote."""
    with file.open(newline="", encoding="utf-8") as lines:
        jobs = [job for row in list(csv.DictReader(lines))[:VISITS] for job in _jobs(workload, row["dialogue"])]
    for job in _jobs(workload, "Good morning."):
        run(job)
    began = time.perf_counter()
    cached, written = map(sum, zip(*map(run, jobs), strict=True))
    seconds, read = round(time.perf_counter() - began, 2), sum(len(workload.tokens(job)) for job in jobs)
    return {"seconds": seconds, "prompt_tokens": read, "cached_tokens": cached, "tokens": written}


def _on_workup(server: Server, job: Generation) -> tuple[int, int]:
    result = server.run([job])[0]["result"]
    return result["cached_tokens"], result["generated_tokens"]


def _on_llama(workload: Workload, server: Server, job: Generation) -> tuple[int, int]:
    body = llama_body(workload, job) | {"ignore_eos": True}
    timings = server.http.post("/completion", json=body).raise_for_status().json()["timings"]
    return timings["cache_n"], timings["predicted_n"]


def workup(workload: Workload, file: Path) -> dict[str, Any]:
    found = {}
    for drafts in True, False:
        for name, each in ("plain", workload), ("activated", activated(workload)):
            with workup_server(each, 1, drafts=drafts) as server:
                found[name if drafts else f"{name}, no drafts"] = _time(workload, file, partial(_on_workup, server))
    return found


def llama(workload: Workload, file: Path, binary: Path, kind: str, options: str) -> dict[str, Any]:
    found: dict[str, Any] = {"adapters": kind, "options": options}
    for name, each in ("plain", workload), ("activated", activated(workload)):
        with llama_server(each, binary, kind, shlex.split(options)) as server:
            found[name] = _time(workload, file, partial(_on_llama, workload, server))
    return found
