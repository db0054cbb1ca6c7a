"""Downloads, from a stand-in for the Hub on loopback."""

import contextlib
import hashlib
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import termios
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from tests.support import ROOT
from tests.support.engines import edit_json, job, load
from tests.support.models import describe
from workup.errors import SetupError
from workup.types import hash_text
from workup_worker.engine.loading.sources import resolve_configs

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
TOKEN = "hf_for_this_test"
ROUTES = re.compile(r"(?:/api/models)?/(\w+)/([\w-]+)(?:/(revision|tree|resolve)/(\w+)/?([\w.]*))?(?:\?.*)?")


class Hub(BaseHTTPRequestHandler):
    """Serves the tiny Mistral's folders as open/NAME and, to the token's holder, private/NAME and gated/NAME."""

    def do_GET(self):
        owner, name, action, revision, file = ROUTES.fullmatch(self.path).groups()
        folder, allowed = self.server.folder / name, owner == "open" or TOKEN in self.headers.get("Authorization", "")
        commit = revision if revision in COMMITS.values() else COMMITS.get(revision or "main")
        if not folder.is_dir() or (owner == "private" and not allowed):
            self.answer(401, {}, {"X-Error-Code": "RepoNotFound"})
        elif not commit:
            self.answer(404, {}, {"X-Error-Code": "RevisionNotFound"})
        elif action == "tree":
            listing = [{"path": each.name, "size": each.stat().st_size, "oid": _oid(each)} for each in folder.iterdir()]
            self.answer(200, [{"type": "file", **entry} for entry in listing], {})
        elif action != "resolve":
            self.answer(200, {"id": f"{owner}/{name}", "sha": commit}, {})
        elif not allowed:
            self.answer(401, {}, {"X-Error-Code": "GatedRepo"})
        else:
            self.answer(200, (folder / file).read_bytes(), {"X-Repo-Commit": commit, "ETag": _oid(folder / file)})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def _oid(file):
    return hashlib.sha1(file.read_bytes()).hexdigest()


@pytest.fixture
def hub(tiny_mistral, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, address = tiny_mistral.parent, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        yield server
        server.shutdown()


def test_a_token_opens_private_repositories_and_the_fingerprint_names_the_commits(hub, tiny_mistral, plain_engine):
    options = {"base_model_id": "private/tiny-mistral", "base_model_alias": str(tiny_mistral), "hf_token": TOKEN}
    engine, generation = load({"pe": "gated/pe@v1"}, **options), job(stage="pe", max_new_tokens=8)
    commits = {"base_commit": COMMITS["main"], "tokenizer_commit": COMMITS["main"], "adapter_commit": COMMITS["v1"]}
    assert engine.info.fingerprints["pe"] == {**plain_engine.info.fingerprints["pe"], **commits}
    assert engine.generate(generation) == plain_engine.generate(generation)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("open/misspelt", "Check the name"),
        ("not a name", "Check the name"),
        ("private/tiny-mistral", "set HF_TOKEN"),
        ("gated/tiny-mistral", "Accept its terms"),
        ("open/tiny-mistral@v2", "no such revision"),
        ("open/hpi", "not mixed up"),
    ],
)
def test_a_model_that_cannot_be_had_is_named_in_one_line_with_the_remedy(hub, name, remedy):
    with pytest.raises(SetupError, match=f"^The base model {name} .*{remedy}.*$"):
        load(base_model_id=name)


def test_with_the_hub_gone_what_was_downloaded_loads_and_the_rest_is_blamed_on_the_network(hub):
    before = load(base_model_id="open/tiny-mistral").info
    hub.shutdown()
    hub.server_close()
    assert load(base_model_id="open/tiny-mistral").info == before
    with pytest.raises(SetupError, match="Check the network"):
        load(base_model_id="open/another")


def test_an_adapters_template_comes_from_its_commit_and_is_never_left_out(hub, tiny_mistral, tmp_path, monkeypatch):
    hub.folder = tmp_path / "served"
    template = shutil.copytree(tiny_mistral.parent / "pe", hub.folder / "pe") / "chat_template.jinja"
    template.write_text("{{ messages[0].content }}")
    assert load({"pe": "open/pe@v1"}).prepare(job(stage="pe")).input_sha256 == hash_text("hi")

    hub.shutdown()
    hub.server_close()
    assert load({"pe": "open/pe@v1"}).prepare(job(stage="pe")).input_sha256 == hash_text("hi")
    (downloaded,) = tmp_path.glob(f"hub/*/snapshots/{COMMITS['v1']}/{template.name}")
    downloaded.unlink()
    # Otherwise the Hub's client tries again for 23 seconds.
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SetupError, match="could not be downloaded"):
        load({"pe": "open/pe@v1"})


def test_the_base_is_loaded_at_the_revision_that_its_adapters_pin(hub, copy_of):
    folders = {stage: copy_of(stage) for stage in ("hpi", "pe")}

    def commit(hpi, pe, trained_on="open/tiny-mistral", **options):
        for folder, revision in zip(folders.values(), (hpi, pe), strict=True):
            edit_json(folder / "adapter_config.json", base_model_name_or_path=trained_on, revision=revision)
        settings, stage_config = describe(folders["pe"], folders, **{"base_model_id": "open/tiny-mistral", **options})
        return resolve_configs(settings, stage_config).base.commit

    assert (
        commit(None, "v1") == commit("v1", COMMITS["v1"]) == commit("v1", "main", base_model_id=None) == COMMITS["v1"]
    )
    assert commit("v1", None, compat=True) == commit("v1", None, "a/copy", base_model_alias="a/copy") == COMMITS["main"]
    for revisions, options, said in [
        (("v1", COMMITS["main"]), {}, "pe adapter .* was trained on the revision a+ of its base"),
        (("v1", None), {"base_model_id": "open/tiny-mistral@main"}, "hpi adapter .* was trained on the revision v1"),
        (("unsloth", None), {}, "no such revision.* set `revision` to null"),
        (("v1", None), {"vllm_url": "http://127.0.0.1:1"}, "--revision v1"),
    ]:
        with pytest.raises(SetupError, match=said):
            commit(*revisions, **options)


def test_a_terminal_shows_a_downloads_progress_and_nothing_else(hub):
    code = (
        "from tests.support.engines import job, load\n"
        "for _ in range(2): load(base_model_id='open/tiny-mistral').generate(job(max_new_tokens=2)); print('LOADED')"
    )
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    with subprocess.Popen([sys.executable, "-c", code], stdout=theirs, stderr=theirs, cwd=ROOT):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
    first, from_the_cache, _ = shown.decode().split("LOADED")
    lines = {line[:29] for line in first.splitlines() if line.strip()}
    assert (lines, from_the_cache.strip()) == ({"Downloading open/tiny-mistral"}, "")
