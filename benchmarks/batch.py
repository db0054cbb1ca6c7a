"""The peak memory of `workup batch`, by the number of rows. Each size is one real run of the command.

python benchmarks/batch.py --url http://127.0.0.1:8000   on a running server, one token a row
python benchmarks/batch.py                               on a stand-in, which makes no jobs and so is far cheaper

The stand-in gets the same calls as a server: it accepts each row as queued, and has finished it when asked. This
script imports only the standard library, since a child's peak starts from the size of its parent.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

LABELS = ["up", "down", "unchanged"]
UNSET = "queue_position group workup_id worker queued_at started_at finished_at error result receipt ledger_seq"
QUEUED = {
    **dict.fromkeys([*UNSET.split(), "replay", "metadata"]),
    **{"status": "queued", "stage": "base", "attempts": 0, "priority": "low", "owner": "default"},
    **{"created_at": "2026-01-01T00:00:00Z", "text_state": "kept"},
}
ABOUT = {"stages": [], "chain": [], "takes_cases": False, "notice": None, "workers": []}


class StandIn(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(202, {**QUEUED, "id": str(uuid.uuid4())})

    def do_GET(self) -> None:
        if not self.path.startswith("/v1/jobs/"):
            return self.answer(200, ABOUT)
        job_id = self.path.removeprefix("/v1/jobs/").partition("?")[0]
        result = {"text": job_id, "finish_reason": "length", "prompt_tokens": 1, "generated_tokens": 1}
        digest = hashlib.sha256(job_id.encode()).hexdigest()
        receipt = {"input_sha256": digest, "output_sha256": digest, "request_sha256": digest, "engine_sha256": "0" * 64}
        self.answer(200, {**QUEUED, "id": job_id, "status": "succeeded", "result": result, "receipt": receipt})

    def answer(self, status: int, value: Any) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def measure(rows: int, url: str, backlog: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "rows.jsonl")
        with source.open("w") as file:
            for number in range(rows):
                prompt = f"Sample {number}: is the gene up, down or unchanged after the treatment?"
                print(json.dumps({"prompt": prompt, "response": LABELS[number % 3]}), file=file)
        options = ["--out", folder, "--url", url, "--max-new-tokens", "1", "--backlog", str(backlog), "--json"]
        began = time.monotonic()
        command = subprocess.Popen([sys.executable, "-m", "workup", "batch", source, *options], stdout=subprocess.PIPE)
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
    if not arguments.url:
        ThreadingHTTPServer.request_queue_size = 256
        server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        arguments.url = f"http://127.0.0.1:{server.server_port}"
    for rows in arguments.rows:
        measure(rows, arguments.url, arguments.backlog)


if __name__ == "__main__":
    main()
