"""A tiny Llama for vLLM, and a fake server that replays a real server's replies and can be made to fail.

To test against a real server:

    python -m tests.support.vllm FOLDER    # writes the models, and prints the command that serves them
    WORKUP_TEST_VLLM_URL=http://127.0.0.1:8001 pytest tests/worker/engine/vllm

The fake server then forwards each request. With WORKUP_TEST_VLLM_RECORD=1 it also writes the recording again.
"""

import base64
import gzip
import io
import json
import os
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import torch

from tests.support.engines import edit_json, stage_adapters
from tests.support.models import make_adapter, make_base
from tests.support.tiny import STAGES, build_tokenizer
from workup.stages import load_stage_config
from workup.system import Settings
from workup.types import hash_text
from workup_worker.engine import Run, load_generator

REAL_URL = os.environ.get("WORKUP_TEST_VLLM_URL")
RECORDING = Path(__file__).with_name("vllm-replies.json.gz")
CONTEXT = 512
OPTIONS = (
    f"--host 127.0.0.1 --port 8001 --dtype float32 --max-model-len {CONTEXT} --enable-prompt-embeds "
    "--structured-outputs-config.backend guidance --enable-lora --max-loras 4 --lora-modules "
) + " ".join(f"{stage}={stage}" for stage in STAGES)


def build_tiny_llama(folder):
    """Its heads can be split two ways, and have a size that vLLM's kernels take."""
    base = make_base(folder, "llama", hidden_size=256, intermediate_size=256, max_position_embeddings=CONTEXT)
    build_tokenizer().save_pretrained(base)
    # vLLM applies these to a request that does not state its own, and they would make all sampling greedy.
    edit_json(base / "generation_config.json", do_sample=True, min_p=1.0, top_p=0.01)
    for seed, stage in enumerate(STAGES, 1):
        make_adapter(base, folder / stage, seed)
    return base


def connect(base, url, adapters=None, **options):
    """The server knows the models by names that are the same on any machine."""
    settings = Settings(**{"vllm_url": url, "base_model_id": str(base), "base_model_alias": "base", **options})
    with pytest.MonkeyPatch.context() as patch:
        for stage, adapter in (stage_adapters(base) if adapters is None else adapters).items():
            patch.setenv(f"{stage.upper()}_ADAPTER_ID", str(adapter))
        return load_generator(settings, load_stage_config(settings))


def started(generator, generation):
    generator.start(run := Run(), generator.prepare(generation), alone=False, rank=0)
    return run


def finish(run):
    assert run.done.wait(120) and run.last
    return run


def outcome(generator, generation):
    last = finish(started(generator, generation)).last
    if last.error:
        raise last.error
    return last.result


class Replies:
    """A status and a body for each request."""

    def __init__(self):
        self._known = {} if REAL_URL else json.loads(gzip.decompress(RECORDING.read_bytes()))
        self.missing = []
        self._real = REAL_URL and httpx.Client(base_url=REAL_URL, timeout=120, trust_env=False)

    def to(self, path, body):
        stated = body and {name: value for name, value in body.items() if name != "cache_salt"}
        if stated and (file := stated.get("prompt_embeds")):
            stated["prompt_embeds"] = torch.load(io.BytesIO(base64.b64decode(file))).tolist()
        key = hash_text(json.dumps([path, stated], sort_keys=True))[:16]
        if self._real:
            answer = self._real.request("POST" if body else "GET", path, json=body)
            self._known[key] = answer.status_code, answer.text
        if key not in self._known:
            self.missing.append(stated or path)
        return self._known.get(key, (400, "{}"))

    def save(self):
        if REAL_URL and os.environ.get("WORKUP_TEST_VLLM_RECORD"):
            RECORDING.write_bytes(gzip.compress(json.dumps(self._known, sort_keys=True).encode(), mtime=0))


class FakeVllmServer:
    """`alter(path, body, status, text)` may return another status and text."""

    def __init__(self, replies):
        self.replies, self.requests, self.port = replies, [], 0
        self.reset()
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    def reset(self):
        self.alter = None
        # If set, a stream stops after this many events, and waits for `resume`, `stop` or the client's leaving.
        self.hold_after = None
        self.holding, self.resume, self.left = threading.Event(), threading.Event(), threading.Event()

    def start(self):
        self.http = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self.http.fake_server, self.http.stopped, self.port = self, False, self.http.server_port
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.http.stopped = True
        self.http.shutdown()
        self.http.server_close()

    @property
    def streams(self):
        return [body for _, body, _ in self.requests if body and body.get("stream")]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fake_server, size = self.server.fake_server, int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(size)) if size else None
        fake_server.requests.append((self.path, body, self.headers.get("Authorization")))
        status, text = fake_server.replies.to(self.path, body)
        status, text = (fake_server.alter and fake_server.alter(self.path, body, status, text)) or (status, text)
        streams = status == 200 and text.startswith("data:")
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        with suppress(OSError):
            self._stream(fake_server, text) if streams else self.wfile.write(text.encode())

    do_POST = do_GET

    def _stream(self, fake_server, text):
        events = [f"{event}\n\n".encode() for event in text.strip().split("\n\n")]
        held = fake_server.hold_after
        self.wfile.write(b"".join(events[:held]))
        if held is not None:
            fake_server.holding.set()
            while not fake_server.resume.wait(0.01):
                if self.server.stopped:
                    return
            # One more event, and never the end: the client has to close the connection.
            self.wfile.write(events[held])
            self.rfile.read()
            fake_server.left.set()

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    print(f"cd {build_tiny_llama(Path(sys.argv[1]).resolve()).parent} && vllm serve base {OPTIONS}")
