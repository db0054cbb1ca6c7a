"""Records a store of the current format, for `test_current_format.py` and for every later version to open.

Run `python -m tests.workup.maintenance.importer.record` for a new format. Never replace a published format's file.
"""

import base64
import json
import lzma
import re
import tempfile
from importlib import resources
from pathlib import Path

import torch
from safetensors.torch import save_file

from tests.support.site import STAGE_FILE
from tests.support.tiny import STAGES, build_tiny_mistral
from tests.workup.maintenance.importer.recordings import STORES, old_site
from workup import Client
from workup.db import FORMAT

_RUNNING_PROCESSES = {"wu_workers", "wu_processes", "wu_verdicts"}


def write_stages(folder):
    """Releases are stored with their files, so the only adapter is as small as one can be."""
    (adapter := folder / "small").mkdir()
    layer = "base_model.model.model.layers.0.self_attn.q_proj"
    weights = {f"{layer}.lora_A.weight": torch.ones(1, 128) / 8, f"{layer}.lora_B.weight": torch.ones(128, 1) / 8}
    save_file(weights, adapter / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 1, "lora_alpha": 2, "target_modules": ["q_proj"]}
    (adapter / "adapter_config.json").write_text(json.dumps(config | {"layers_to_transform": [0]}))
    text = re.sub(r"\[stages\.\w+\]\n", r'\g<0>adapter = "small"\n', STAGE_FILE.read_text())
    (folder / "stages.toml").write_text(text)
    (folder / "reviewed.toml").write_text(text.replace('title = "History"', 'title = "History"\nreview = "always"'))


def fill(site):
    """Returns the ids of what can be carried on."""

    def act(workup, action, key="ito", **body):
        headers = {"Authorization": f"Bearer {key}-key"}
        response = site.http.post(f"/v1/workups/{workup['id']}/{action}", json=body, headers=headers)
        return site.finish(response.raise_for_status().json())

    job = site.job(prompt="cough", choices=["up", "down"], group="visit-1", metadata={"ward": 3})
    site.job(path=f"/v1/jobs/{job['id']}/replay")
    site.http.delete(f"/v1/workups/{site.workup(stages=['hpi'])['id']}").raise_for_status()
    stopped = act(site.workup(stages=["hpi"], inputs={"ddx": "Crackles."}), "resume", "ada", stages=["pe"])
    with Client(site.url, "ada-key") as admin:
        admin.add_release(site.folder / "reviewed.toml", "reviewed")
    held, signed, rejected = (site.workup(release="reviewed", stages=["hpi", "pe"]) for _ in range(3))
    signed = act(signed, "amend", stage="hpi", json={"complaint": "Angina"}, reason="The model misheard.")
    for key in ("ito", "ada"):
        act(signed, "sign", key, seen=[signed["jobs"][0]["receipt"]["output_sha256"]])
    act(rejected, "reject", reason="The wrong patient.")
    site.kill(site.worker)
    queued = site.submit("/v1/workups", case="Cough.", inputs={"pe": "Tremor."})
    return {
        name: each["id"]
        for name, each in {"job": job, "stopped": stopped, "held": held, "signed": signed, "queued": queued}.items()
    }


def record(site):
    ids, schema = fill(site), (resources.files("workup.db") / "schema.sql").read_text()
    paths = ["/v1/jobs", "/v1/workups", "/v1/releases", "/v1/reviews", "/v1/dataset"]
    paths += [f"/v1/workups/{ids['stopped']}/request", f"/v1/workups/{ids['signed']}/evidence"]
    recorded = {"ids": ids, "schema": schema, "answers": {path: site.http.get(path).json() for path in paths}}
    recorded |= {name: site.http.get(f"/v1/{name}/export").text.splitlines() for name in ("ledger", "access")}
    site.kill(site.api)
    with site.db.read() as tx:
        tables = [name for name in re.findall(r"CREATE TABLE (\w+)", schema) if name not in _RUNNING_PROCESSES]
        recorded["rows"] = {table: tx.rows(f"SELECT * FROM {table}") for table in tables}
    files = [file for pattern in ("*.key", "signed-*.json") for file in (site.folder / "data").glob(pattern)]
    return recorded | {"files": {file.name: file.read_text() for file in files}}


def main():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        environment = {f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}
        environment |= {"WORKUP_STAGES": "stages.toml", "WORKUP_RETENTION_DAYS": "36500"}
        with old_site(folder / "site", build_tiny_mistral(folder), **environment) as site:
            write_stages(site.folder)
            site.start_api()
            site.start_worker()
            site.http.headers["Authorization"] = "Bearer ada-key"
            text = json.dumps(record(site), default=lambda value: {"base64": base64.b64encode(value).decode()})
    (STORES / f"format-{FORMAT}.json.xz").write_bytes(lzma.compress(text.encode()))


if __name__ == "__main__":
    main()
