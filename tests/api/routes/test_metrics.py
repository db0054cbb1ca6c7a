import json
import re

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support import ROOT


def scrape(site):
    families = text_string_to_metric_families(site.http.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_endings_are_counted_and_logged_with_the_jobs_id(live):
    before = scrape(live)
    job = live.job(prompt="x", stage="base", response_format="text", max_new_tokens=50, logit_bias={"2": -100})
    live.job(prompt="pain " * 5000)
    grown = {name: value - before.get(name, 0) for name, value in scrape(live).items()}
    assert grown["workup_jobs_total", "base", "succeeded"] == grown["workup_failures_total", "context_exceeded"] == 1
    assert grown["workup_tokens_total", "generated"] >= 50
    assert grown[("workup_first_token_seconds_count",)] >= 1
    assert grown[("workup_tokens_per_second_sum",)] > 0
    assert sum(point["generated_tokens"] for point in live.http.get("/v1/overview").json()["points"]) >= 50

    lines = [json.loads(line) for line in live.worker.log.read_text().splitlines()]
    assert [line["event"] for line in lines if line.get("job") == job["id"]] == ["job_started", "job_ended"]


def test_each_counter_that_an_alert_reads_is_zero_before_its_first_count(idle):
    found = scrape(idle)
    read = set(re.findall(r"increase\((\w+)", (ROOT / "docker" / "alerts.yaml").read_text()))
    assert read == {"workup_jobs_total", "workup_rescues_total", "workup_refused_keys_total"}
    series = [("workup_rescues_total", "lease"), ("workup_rescues_total", "message"), ("workup_refused_keys_total",)]
    for stage in ("base", "hpi", "pe", "ddx", "cdf"):
        series += [("workup_jobs_total", stage, status) for status in ("succeeded", "failed", "cancelled")]
    assert {each: found.get(each) for each in series} == dict.fromkeys(series, 0)


def test_the_queues_depth_and_age(idle):
    idle.submit(prompt="x", priority="low")
    idle.submit("/v1/workups", case="x")
    metrics = scrape(idle)
    assert (metrics[("workup_queue_depth",)], metrics[("workup_ready_workers",)]) == (2, 0)
    assert metrics[("workup_queue_age_seconds",)] > 0


def test_an_api_process_is_small_and_has_no_torch(site):
    """It has an API of its own, since a process keeps the memory of the largest bodies that it has met."""
    site.start_api(forked=False)
    site.read(site.submit("/v1/workups", case="A cough."))
    for process in (master := psutil.Process(site.api.pid), *master.children()):
        assert process.memory_info().rss < 165e6
        assert not [each.path for each in process.memory_maps() if "torch" in each.path]


def test_a_failed_jobs_tokens_are_counted(live):
    before = scrape(live)["workup_tokens_total", "generated"]
    assert live.job(case="Cough.", max_new_tokens=3)["status"] == "failed"
    assert scrape(live)["workup_tokens_total", "generated"] - before == 3
