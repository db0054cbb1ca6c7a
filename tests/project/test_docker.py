"""What can be checked of the images without a Docker engine."""

import subprocess

import pytest
import yaml

from tests.support import ROOT

SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
CHECK = SERVICES.pop("check-env")


def test_every_service_has_a_health_check_and_publishes_on_loopback_only():
    assert set(SERVICES) == {"redis", "api", "worker", "flower"}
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


def test_nothing_starts_before_the_check_and_redis_has_time_to_load():
    redis = SERVICES["redis"]
    assert redis["depends_on"] == {"check-env": {"condition": "service_completed_successfully"}}
    assert all("redis" in service["depends_on"] for service in SERVICES.values() if service is not redis)
    assert "../.env:/env:ro" in CHECK["volumes"] and redis["healthcheck"]["start_period"] == "30m"


def test_the_compose_redis_persists_before_it_replies(site):
    options = SERVICES["redis"]["command"][3:]
    site.kill(site.redis)
    site.start_redis(*options)
    found = site.db.redis.config_get("*")
    assert [found[name] for name in ("appendonly", "appendfsync", "maxmemory-policy")] == [
        "yes",
        "always",
        "noeviction",
    ]


def test_what_the_images_copy_exists_and_is_not_ignored():
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    for file in ROOT.glob("docker/*.Dockerfile"):
        copied = {
            name for line in file.read_text().splitlines() if line.startswith("COPY") for name in line.split()[1:-1]
        }
        assert copied == allowed
        assert all((ROOT / name).exists() for name in copied)
