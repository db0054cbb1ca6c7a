"""What can be checked of the images without a Docker engine."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]


def test_every_service_has_a_health_check_and_publishes_on_loopback_only():
    assert set(SERVICES) == {"redis", "api", "worker", "flower"}
    for service in SERVICES.values():
        assert service["healthcheck"]["test"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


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
