"""`workup check-device`."""

import json

import pytest
from transformers import MistralConfig

from tests.support.models import describe, make_base, on_gpu
from workup.errors import SetupError
from workup_worker.checks import device as device_check
from workup_worker.engine.backends.cpu.backend import CpuBackend


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_gpu)])
def test_a_random_model_is_checked_on_both_runners_and_then_removed(tmp_path, monkeypatch, capsys, device):
    small = MistralConfig(vocab_size=512, hidden_size=256, intermediate_size=512, num_hidden_layers=2)
    monkeypatch.setattr(device_check.random_model, "mistral_7b", lambda: small)
    settings, _ = describe(tmp_path / "unused", {}, device=device)
    assert device_check.main(settings, random_7b=True, as_json=True) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["invariant"] is True and report["fault"] is None and 0 < report["logit_error"] < 0.025
    assert min(*report["fast"].values(), *report["plain"].values()) > 0
    assert list(settings.cache_dir.iterdir()) == []


def test_a_fault_that_shows_only_in_a_large_batch_fails_the_check(tiny_mistral, monkeypatch, capsys):
    run = CpuBackend.run
    monkeypatch.setattr(CpuBackend, "run", lambda self, batch: run(self, batch) + (batch.runs > 8))
    assert device_check.main(describe(tiny_mistral, {})[0], random_7b=False, as_json=False) == 1
    assert "change with the batch" in capsys.readouterr().out


def test_an_unsupported_model_is_timed_on_the_plain_runner_alone(tmp_path, capsys):
    settings, _ = describe(make_base(tmp_path, "llama", hidden_act="gelu"), {})
    assert device_check.main(settings, random_7b=False, as_json=False) == 1
    said = capsys.readouterr().out
    assert "gelu" in said and "\nplain runner" in said and "\nfast runner" not in said


def test_a_missing_device_is_named_before_anything_is_written(tmp_path):
    settings, _ = describe(tmp_path / "unused", {}, device="cuda:99")
    with pytest.raises(SetupError, match="WORKUP_DEVICE"):
        device_check.main(settings, random_7b=True, as_json=False)
    assert not settings.cache_dir.exists()


def test_a_check_that_cannot_run_exits_with_2(site):
    check = site.fork("workup_worker.checks.device", "--json", WORKUP_DEVICE="cuda:99")
    assert check.wait() == 2 and "WORKUP_DEVICE" in check.log.read_text()
