"""The peak memory of `workup batch`, by the number of rows. Each size is one real run of the command.

python benchmarks/batch.py --url http://127.0.0.1:8000   on a running server, one token a row
python benchmarks/batch.py                               with a stand-in for the server, which is far cheaper

The stand-in replaces httpx's transport in the command's process, and nothing of Workup. It accepts each row as queued,
and has finished it when asked. The measuring process stays small, since a child's peak starts from its parent's size.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

LABELS = ["up", "down", "unchanged"]
UNSET = "queue_position group workup_id worker queued_at started_at finished_at error result receipt ledger_seq"
QUEUED = {
    **dict.fromkeys([*UNSET.split(), "replay", "metadata"]),
    **{"status": "queued", "stage": "base", "attempts": 0, "priority": "low", "owner": "default"},
    **{"created_at": "2026-01-01T00:00:00Z", "text_state": "kept"},
}
ABOUT = {"stages": [], "chain": [], "takes_cases": False, "notice": None, "workers": []}
RELEASE = {
    **{"name": "initial", "sha256": "0" * 64, "state": "ready", "stages": [], "chain": [], "chains": {}},
    **{"created_at": "2026-01-01T00:00:00Z", "created_by": "default"},
}


def run_with_stand_in() -> None:
    import httpx

    from workup import cli

    def answer(transport: httpx.HTTPTransport, request: httpx.Request) -> httpx.Response:
        if request.method == "POST":
            return httpx.Response(202, json={**QUEUED, "id": str(uuid.uuid4())})
        if request.url.path == "/v1/releases":
            return httpx.Response(200, json={"default": "initial", "releases": [RELEASE], "history": []})
        route, _, job_id = request.url.path.rpartition("/")
        if route != "/v1/jobs":
            return httpx.Response(200, json=ABOUT)
        result = {"text": job_id, "finish_reason": "length", "prompt_tokens": 1, "generated_tokens": 1}
        digest = hashlib.sha256(job_id.encode()).hexdigest()
        receipt = {"input_sha256": digest, "output_sha256": digest, "request_sha256": digest, "engine_sha256": "0" * 64}
        ended = {**QUEUED, "id": job_id, "status": "succeeded", "result": result, "receipt": receipt}
        return httpx.Response(200, json=ended)

    httpx.HTTPTransport.handle_request = answer
    cli.main()


def measure(rows: int, url: str | None, backlog: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "rows.jsonl")
        with source.open("w") as file:
            for number in range(rows):
                prompt = f"Sample {number}: is the gene up, down or unchanged after the treatment?"
                print(json.dumps({"prompt": prompt, "response": LABELS[number % 3]}), file=file)
        options = ["--out", folder, "--max-new-tokens", "1", "--backlog", str(backlog), "--json"]
        options += ["--url", url or "http://127.0.0.1"]
        program = ["-m", "workup"] if url else [__file__]
        began = time.monotonic()
        command = subprocess.Popen([sys.executable, *program, "batch", source, *options], stdout=subprocess.PIPE)
        report = command.stdout.read()
        _, status, usage = os.wait4(command.pid, 0)
        if status or json.loads(report)["files"][0]["rows"] != rows:
            sys.exit("The batch did not finish every row.")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    spent = f"{time.monotonic() - began:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of the command's own CPU"
    print(f"{rows:>9,} rows: peak {megabytes:.1f} MiB, {spent}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--backlog", type=int, default=8)
    parser.add_argument("--url")
    arguments = parser.parse_args()
    for rows in arguments.rows:
        measure(rows, arguments.url, arguments.backlog)


if __name__ == "__main__":
    (run_with_stand_in if sys.argv[1:2] == ["batch"] else main)()
