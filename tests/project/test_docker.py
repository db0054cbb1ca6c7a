"""What can be checked of the images without a Docker engine."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest
import yaml

from tests.support import ROOT
from tests.workup.maintenance.importer.recordings import install, old_site, recording

SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
CHECK = SERVICES.pop("check-env")


def test_every_service_has_a_health_check_and_publishes_on_loopback_only():
    assert set(SERVICES) == {"redis", "postgres", "api", "worker", "vllm", "flower"}
    for service in SERVICES.values():
        assert service["healthcheck"]["test"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


@pytest.mark.parametrize(
    ("line", "starts"),
    [
        ("REMOTE_API_KEY=k$ecret9", False),
        ('REMOTE_API_KEY="k${ecret}9"\r', False),
        ("export REMOTE_API_KEY = k$$$ecret9", False),
        ("REMOTE_API_KEY: k='$ecret9'", False),
        ("REMOTE_API_KEY='k$ecret9'", True),
        ("REMOTE_API_KEY=k$$ecret9", True),
        ("  # REMOTE_API_KEY=k$ecret9", True),
    ],
)
def test_a_value_that_compose_would_cut_at_a_dollar_stops_the_start(tmp_path, line, starts):
    (tmp_path / ".env").write_text(f"REDIS_PASSWORD=abc\n{line}")
    done = subprocess.run(["sh", ROOT / "docker" / "check-env.sh", ".env"], capture_output=True, text=True)
    assert (done.returncode == 0, "REMOTE_API_KEY" in done.stderr) == (starts, not starts)
    assert "ecret" not in done.stderr and "REDIS_PASSWORD" not in done.stderr


@pytest.mark.parametrize(("password", "starts"), [("Secret-9_!", True), *((f"Secret{c}9", False) for c in "@/?#% [")])
def test_a_database_password_that_no_url_can_hold_stops_the_start(tmp_path, monkeypatch, password, starts):
    (tmp_path / ".env").touch()
    monkeypatch.setenv("POSTGRES_PASSWORD", password)
    done = subprocess.run(["sh", ROOT / "docker" / "check-env.sh", ".env"], capture_output=True, text=True)
    assert (done.returncode == 0, "POSTGRES_PASSWORD" in done.stderr) == (starts, not starts)
    assert "Secret" not in done.stderr


def test_each_service_waits_for_what_it_needs_and_those_have_time_to_load():
    for name in ("redis", "postgres", "vllm"):
        assert SERVICES[name]["depends_on"] == {"check-env": {"condition": "service_completed_successfully"}}
        assert "ports" not in SERVICES[name]
    waits_for = {"api": ["redis", "postgres"], "worker": ["redis", "postgres", "api"], "flower": ["redis"]}
    for name, needs in waits_for.items():
        required = {each: how for each, how in SERVICES[name]["depends_on"].items() if how.get("required", True)}
        assert required == {each: {"condition": "service_healthy"} for each in needs}
        assert all(SERVICES[each]["healthcheck"]["start_period"] in ("30m", "12h") for each in needs)
    assert "../.env:/env:ro" in CHECK["volumes"]


def test_the_api_is_healthy_with_no_worker_and_no_health_check_uses_a_proxy(site):
    site.start_api(REMOTE_API_KEY="key")
    (script,) = {SERVICES[name]["healthcheck"]["test"][3] for name in ("api", "vllm", "flower")}
    url = SERVICES["api"]["healthcheck"]["test"][4].replace("8000", str(site.port))
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        environment = {"HTTP_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        assert subprocess.run([sys.executable, "-c", script, url], env=environment).returncode == 0


@pytest.mark.parametrize(
    ("base", "served"),
    [
        ("org/big", "serve org/big --enable-lora"),
        ("org/big@refs/pr/2", "serve org/big --revision refs/pr/2 --code-revision refs/pr/2 --enable-lora"),
        ("copy@2024", "serve copy@2024 --enable-lora"),
        ("", None),
    ],
)
def test_vllm_gets_the_base_and_its_revision_and_never_serves_its_default_model(tmp_path, base, served):
    (tmp_path / "copy@2024").mkdir()
    (tmp_path / "vllm").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "vllm").chmod(0o700)
    shell, script = SERVICES["vllm"]["entrypoint"]
    assert f".{script}:{script}:ro" in SERVICES["vllm"]["volumes"]
    environment = {"BASE_MODEL_ID": base, "PATH": f"{tmp_path}:{os.defpath}"}
    command = [shell, f"{ROOT}/docker{script}", "--enable-lora"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == ((0, served) if served else (1, ""))
    assert ("Set BASE_MODEL_ID" in done.stderr) == (not served)


def test_the_documented_vllm_commands_take_ranks_above_vllms_default_of_16():
    lines = [line for line in (ROOT / "docs/guides/vllm.md").read_text().splitlines() if "--enable-lora" in line]
    assert lines and all("--max-lora-rank 64" in line for line in lines)


def test_the_workers_image_has_fonts_for_pdfs_that_embed_none():
    assert {"fonts-noto-cjk", "fonts-liberation"} <= set((ROOT / "docker" / "worker.Dockerfile").read_text().split())


def test_only_the_api_can_write_the_text_key_and_its_user_owns_each_volume():
    mounts = {
        name: [each for each in service.get("volumes", []) if "keys" in each] for name, service in SERVICES.items()
    }
    assert {name: each for name, each in mounts.items() if each} == {"api": ["keys:/keys"], "worker": ["keys:/keys:ro"]}
    for name in ("api", "worker"):
        assert SERVICES[name]["environment"]["WORKUP_TEXT_KEY_FILE"] == "/keys/text.key"
        made = re.findall(r"-o workup ([/\w ]+)", (ROOT / "docker" / f"{name}.Dockerfile").read_text())
        targets = {each.split(":")[1] for each in SERVICES[name]["volumes"] if not each.startswith(".")}
        assert targets == set(" ".join(made).split())


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
@pytest.mark.parametrize(("line", "password"), [("", "abc"), ("POSTGRES_PASSWORD=own", "own")])
def test_the_api_and_the_worker_get_the_database_whose_password_defaults_to_that_of_redis(tmp_path, line, password):
    shutil.copytree(ROOT / "docker", tmp_path / "docker")
    (tmp_path / ".env").write_text(f"REDIS_PASSWORD=abc\nWORKUP_FLOWER_AUTH=a:b\n{line}")
    command = "docker-compose --env-file .env -f docker/compose.yaml config --format json"
    services = json.loads(subprocess.check_output(command.split(), cwd=tmp_path))["services"]

    def given(variable):
        return {name: value for name, each in services.items() if (value := each["environment"].get(variable))}

    url = f"postgresql://workup:{password}@postgres/workup"
    assert given("WORKUP_DATABASE_URL") == {"api": url, "worker": url}
    assert given("POSTGRES_PASSWORD")["postgres"] == given("POSTGRES_PASSWORD")["check-env"] == password
    assert services["postgres"]["command"] == ["postgres", "-c", "wal_recycle=off"]


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_vllm_profile_starts_the_base_on_several_gpus_before_the_worker(tmp_path):
    shutil.copytree(ROOT / "docker", tmp_path / "docker")
    settings = "BASE_MODEL_ID=org/big\nTENSOR_PARALLEL_SIZE=4\nVLLM_OPTIONS=--enable-lora --lora-modules pe=config/pe"
    (tmp_path / ".env").write_text(f"REDIS_PASSWORD=abc\nWORKUP_FLOWER_AUTH=a:b\n{settings}")
    command = "docker-compose --env-file .env -f docker/compose.yaml --profile vllm config --format json"
    services = json.loads(subprocess.check_output(command.split(), cwd=tmp_path))["services"]
    words = services["vllm"]["command"]
    assert services["vllm"]["environment"]["BASE_MODEL_ID"] == "org/big"
    assert words[:2] == ["--tensor-parallel-size", "4"] and words[-2:] == ["--lora-modules", "pe=config/pe"]
    assert services["worker"]["depends_on"]["vllm"]["condition"] == "service_healthy"


def test_the_compose_redis_keeps_its_data_through_a_restart(site):
    options = SERVICES["redis"]["command"][3:]
    site.kill(site.redis)
    site.start_redis(*options)
    site.broker.redis.set("chord", 1)
    site.redis.terminate()
    site.redis.wait()
    site.start_redis(*options)
    assert site.broker.redis.get("chord") == b"1"


@pytest.mark.parametrize("earlier", ["0829914-archive", "083b553-redis"])
def test_the_services_settings_upgrade_the_volumes_of_an_earlier_version(tmp_path, tiny_mistral, postgres, earlier):
    """A folder stands for each volume. The older version had no database and no text key."""
    recorded, folder = recording(earlier), tmp_path / "site"

    def environment(name):
        image = re.findall(r"(WORKUP_\w+)=(/\S+)", (ROOT / "docker" / f"{name}.Dockerfile").read_text())
        given = dict(image) | SERVICES[name]["environment"]
        paths = ("WORKUP_DATA_DIR", "WORKUP_TEXT_KEY_FILE", "WORKUP_LEDGER_KEY_FILE")
        assert "@postgres/" in given["WORKUP_DATABASE_URL"]
        return {variable: f"{folder}{given[variable]}" if variable in given else "" for variable in paths}

    with old_site(folder, tiny_mistral, WORKUP_DATABASE_URL=postgres.new_database(), **environment("api")) as site:
        install(site, recorded)
        (folder / "keys").mkdir()
        if "archive" in recorded:
            (folder / "data" / "text.key").rename(folder / "keys" / "text.key")
        site.start_api()
        site.start_worker(**environment("worker"), WORKUP_SLOTS="4")
        site.http.headers["Authorization"] = "Bearer ada-key"
        assert site.read({"id": recorded["ids"]["job"]})["result"]["text"]
        assert site.job(prompt="cough", max_new_tokens=2, priority="high")["status"] == "succeeded"
        assert site.http.get("/v1/ledger/verify").json()["ok"]


def test_what_the_images_copy_exists_and_is_not_ignored():
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    for file in ROOT.glob("docker/*.Dockerfile"):
        copied = {
            name for line in file.read_text().splitlines() if line.startswith("COPY") for name in line.split()[1:-1]
        }
        assert copied == allowed
        assert all((ROOT / name).exists() for name in copied)
