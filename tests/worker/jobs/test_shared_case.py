"""Activated adapters over REST: the stages of a work-up read the case once, and no other key learns of that."""

import json

from tests.support.models import copy_as_activated
from tests.support.site import wait_until
from tests.support.tiny import STAGES
from workup.system import Settings
from workup_worker.checks.doctor import check_model

CASE = "The patient has had a fever and a cough for two days. " * 6


def write_stages(folder, base, tokenizer, **templates):
    invocation, text = tokenizer.encode("take exam", add_special_tokens=False), f"chain = {json.dumps(STAGES)}\n"
    for stage in STAGES:
        template = templates.get(stage, f"{{{{ case }}}}\nNow take exam {stage}")
        copy_as_activated(base.with_name(stage), folder / stage, invocation)
        text += f"[stages.{stage}]\nadapter = '{stage}'\nchoices = ['yes', 'no']\ntemplate = {json.dumps(template)}\n"
    (folder / "stages.toml").write_text(text)
    return folder / "stages.toml"


def test_later_stages_reuse_the_case_in_a_release_too_until_it_is_erased(
    site, tmp_path, tiny_mistral, mistral_tokenizer
):
    site.environment |= {f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}
    site.environment["WORKUP_STAGES"] = str(write_stages(tmp_path / "own", tiny_mistral, mistral_tokenizer))
    site.start_api(WORKUP_API_KEYS="ward:key-w:admin,lab:key-l")
    site.start_worker()

    def work_up(key, **more):
        site.http.headers["Authorization"] = f"Bearer {key}"
        return site.workup(case=CASE, **more)

    def cached(workup):
        return [job["result"]["cached_tokens"] for job in workup["jobs"]]

    other, first = work_up("key-l"), work_up("key-w")
    assert cached(other) == cached(first)
    assert cached(first)[0] == 0 and min(cached(first)[1:]) >= len(mistral_tokenizer.encode(CASE))

    file = write_stages(tmp_path / "next", tiny_mistral, mistral_tokenizer, cdf="{{ case }}")
    added = site.command("release", "add", file, "--name", "next", WORKUP_API_KEY="key-w")
    assert "cdf adapter applies only from its invocation" in " ".join((added.stdout + added.stderr).split())
    *same, last = work_up("key-w", release="next")["jobs"]
    assert [job["result"]["probabilities"] for job in same] == [
        job["result"]["probabilities"] for job in first["jobs"][:3]
    ]
    assert same[0]["result"]["cached_tokens"] and last["error"]["code"] == "no_invocation"

    assert site.http.delete(f"/v1/workups/{first['id']}").is_success
    wait_until(lambda: site.job(stage="hpi", case=CASE)["result"]["cached_tokens"] == 0)


def test_doctor_runs_each_adapter_and_names_the_stage_that_cannot_share(tmp_path, tiny_mistral, mistral_tokenizer):
    file = write_stages(tmp_path, tiny_mistral, mistral_tokenizer, ddx="Now take exam : {{ case }}")
    settings = Settings(base_model_id=str(tiny_mistral), stages=str(file), cache_dir=tiny_mistral.parent / "fast-cache")
    problems = [each for each in check_model(settings) if each.level != "ok"]
    assert [each.message.partition(",")[0] for each in problems] == ["The ddx stage reads the case again"]
