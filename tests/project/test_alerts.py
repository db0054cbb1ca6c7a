"""Each alert rule, on both sides of its threshold, as Prometheus itself evaluates it."""

import re
import shutil
import subprocess

import pytest
import yaml

from tests.support import ROOT

FILE = ROOT / "docker" / "alerts.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]}
FAILED, SUCCEEDED, CANCELLED = (
    f'workup_jobs_total{{stage="hpi",status="{status}"}}' for status in ("failed", "succeeded", "cancelled")
)
UP, RESCUES = 'up{job="workup"}', 'workup_rescues_total{cause="lease"}'
USED, LIMIT = "workup_redis_memory_bytes", "workup_redis_memory_limit_bytes"
FREE, SIZE = "workup_disk_free_bytes", "workup_disk_size_bytes"
# An alert, whether it fires at minute 30, and the series up to then, with a sample each minute.
CASES = [
    ("WorkupApiDown", True, {UP: "1x25 0x4"}),
    ("WorkupApiDown", True, {'up{job="other"}': "1x30"}),
    ("WorkupApiDown", False, {UP: "1x29 0"}),
    ("WorkupNoReadyWorker", True, {"workup_ready_workers": "1x23 0x6"}),
    ("WorkupNoReadyWorker", False, {"workup_ready_workers": "1x27 0x2"}),
    ("WorkupQueueIsOld", True, {"workup_queue_age_seconds": "0+60x30"}),
    ("WorkupQueueIsOld", False, {"workup_queue_age_seconds": "900x30"}),
    ("WorkupReviewQueueIsOld", True, {"workup_review_queue_age_seconds": "86000+60x30"}),
    ("WorkupReviewQueueIsOld", False, {"workup_review_queue_age_seconds": "84600+60x30"}),
    ("WorkupReviewQueueIsLong", True, {"workup_review_queue_depth": "101x30"}),
    ("WorkupReviewQueueIsLong", False, {"workup_review_queue_depth": "100x20 500x9"}),
    ("WorkupJobsFailing", True, {FAILED: "0+2x30", SUCCEEDED: "0+17x30", CANCELLED: "0+99x30"}),
    ("WorkupJobsFailing", True, {FAILED: "0+1x30"}),
    ("WorkupJobsFailing", True, {FAILED: "0x20 20x9"}),
    ("WorkupJobsFailing", False, {FAILED: "0+2x30", SUCCEEDED: "0+19x30"}),
    ("WorkupJobsFailing", False, {FAILED: "0x20 3x9"}),
    ("WorkupJobsRescued", True, {RESCUES: "4x25 5x4"}),
    ("WorkupJobsRescued", True, {RESCUES: "0x25 16x4"}),
    ("WorkupJobsRescued", False, {RESCUES: "4x10 5x19"}),
    ("WorkupJobsRescued", False, {RESCUES: "_x26 16x4"}),
    ("WorkupRefusingJobs", True, {"workup_accepting_jobs": "1x27 0x2"}),
    ("WorkupRefusingJobs", False, {"workup_accepting_jobs": "1x30"}),
    ("WorkupRedisFilling", True, {USED: "76x30", LIMIT: "100x30"}),
    ("WorkupRedisFilling", False, {USED: "75x30", LIMIT: "100x30"}),
    ("WorkupRedisFilling", False, {USED: "76x30", LIMIT: "0x30"}),
    ("WorkupDiskFilling", True, {FREE: "9x30", SIZE: "100x30"}),
    ("WorkupDiskFilling", False, {FREE: "10x30", SIZE: "100x30"}),
    ("WorkupErasurePending", True, {"workup_erasure_pending_seconds": "0x20 60+60x9"}),
    ("WorkupErasurePending", False, {"workup_erasure_pending_seconds": "0x27 60+60x2"}),
    ("WorkupKeysRefused", True, {"workup_refused_keys_total": "0+6x30"}),
    ("WorkupKeysRefused", False, {"workup_refused_keys_total": "900+4x30"}),
]


def test_every_alert_says_what_to_do_and_has_a_case_on_each_side():
    assert {(name, fires) for name, fires, _ in CASES} == {(name, fires) for name in RULES for fires in (True, False)}
    assert all(rule["annotations"]["action"] and rule["labels"]["severity"] for rule in RULES.values())


def test_the_api_exports_every_metric_that_a_rule_reads(live):
    read = {name for rule in RULES.values() for name in re.findall(r"workup_\w+", rule["expr"])}
    assert read <= set(re.findall(r"^workup_\w+", live.http.get("/metrics").text, re.M))


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_promtool_accepts_the_rules_and_each_fires_when_it_should(tmp_path):
    def unit_test(name, fires, series):
        firing = f'count(ALERTS{{alertname="{name}",alertstate="firing"}})'
        expected = [{"labels": "{}", "value": 1}] if fires else []
        return {
            "name": f"{name} on {series}",
            "interval": "1m",
            "input_series": [{"series": each, "values": values} for each, values in series.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "30m", "exp_samples": expected}],
        }

    tests = {"rule_files": [str(FILE)], "tests": [unit_test(*case) for case in CASES]}
    (file := tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    for arguments in (["check", "rules", FILE], ["test", "rules", file]):
        done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
