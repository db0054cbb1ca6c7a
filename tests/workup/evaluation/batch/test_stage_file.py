"""A batch on a server whose only release is its workers' stage file."""

import json
import subprocess
from pathlib import Path

from tests.support.proxy import intercepting_proxy, pass_through
from tests.support.site import STAGE_FILE, WORKUP
from workup import Client

BATCH = ("batch", "a.jsonl", "--out", "out", "--max-new-tokens", "2", "--backlog", "1")


def test_it_waits_for_a_first_worker_and_keeps_its_stages_when_the_file_is_edited(site, offline):
    Path("a.jsonl").write_text('{"prompt": "One."}\n{"prompt": "Two."}\n')
    edited = site.folder / "edited.toml"
    edited.write_text(STAGE_FILE.read_text().replace('title = "History"', 'title = "Story"'))
    site.start_api()
    workers = []

    def edit_after_the_first_row(request, response):
        if request.method == "POST" and len(workers) == 1:
            site.finish(response.json())
            site.kill(workers[0])
            workers.append(site.start_worker(WORKUP_STAGES=str(edited)))
        return pass_through(response)

    with intercepting_proxy(site.url, edit_after_the_first_row) as url:
        first = subprocess.Popen([*WORKUP, *BATCH, "--url", url], stderr=subprocess.PIPE, text=True)
        assert "No worker" in first.stderr.readline()
        workers.append(site.start_worker(wait=False))
        _, stderr = first.communicate()
    assert first.returncode == 1 and "1 row safe on disk" in stderr and "stage file has changed" in stderr

    resumed = offline(*BATCH, "--url", site.url)
    assert resumed.code == 0 and "It stays on the release initial-" in resumed.err
    rows = [json.loads(line) for line in Path("out/biomistral_pred_a.jsonl").read_text().splitlines()]
    with Client(site.url) as client:
        ((name, sha256),) = {(row["release"], client.job(row["job_id"]).receipt.release_sha256) for row in rows}
        assert client.release(name).sha256 == sha256 != client.release("initial").sha256
