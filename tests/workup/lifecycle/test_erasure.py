"""Whatever was done with a case, erasing it leaves its text in no Redis key, no row and no answer."""

import random
import uuid
from contextlib import suppress

import pytest
from celery import chain, current_app

from tests.support.site import wait_until
from tests.support.stored import locations_of
from workup import canvas
from workup.broker import messages
from workup.errors import JobError, WorkupError


@pytest.fixture
def on_canvas(live, monkeypatch):
    """This process as a user's Celery program."""
    monkeypatch.setenv("REDIS_URL", live.broker.url)
    monkeypatch.setenv("WORKUP_URL", live.url)
    canvas._broker.cache_clear()
    before, app = current_app._get_current_object(), messages.make_app(live.broker.url, results=True)
    app.set_current()
    yield
    app.backend.result_consumer.stop()
    before.set_current()
    canvas._broker.cache_clear()


def api_responses(site, shown):
    path = f"/v1/{'workups' if 'jobs' in shown else 'jobs'}/{shown['id']}"
    return "".join(site.http.get(path + part).text for part in ("", "/evidence", "/events", "/request"))


def new_name():
    return f"Smith{uuid.uuid4().hex}"


def erase(site, shown):
    assert site.http.delete(f"/v1/{'workups' if 'jobs' in shown else 'jobs'}/{shown['id']}").status_code == 200


def job_of(site, signature):
    return site.read({"id": signature.kwargs["job"]})


@pytest.mark.parametrize("which", [0, 1, 2])
def test_the_revisions_of_a_step_are_erased_together(live, which):
    name = new_name()
    line = [live.workup(case=f"{name} has a cough.", max_new_tokens=1, inputs={"cdf": name})]
    for limit in (2, 1000):
        line.append(live.job(path=f"/v1/workups/{line[-1]['id']}/resume", max_new_tokens=limit))
    assert [each["status"] for each in line] == ["failed", "failed", "succeeded"]
    erase(live, line[which]["jobs"][0])
    assert locations_of(live, name) == []
    assert live.http.post(f"/v1/workups/{line[0]['id']}/resume").status_code == 410


def test_erasing_a_resumes_last_stage_leaves_its_earlier_ones(live):
    resumed = live.job(path=f"/v1/workups/{live.workup(max_new_tokens=1)['id']}/resume", max_new_tokens=200)
    erase(live, resumed["jobs"][3])
    assert [job["text_state"] for job in live.read(resumed)["jobs"]] == ["kept"] * 3 + ["erased"]


def test_a_replay_from_evidence_is_in_the_group_and_goes_with_its_original(live):
    name = new_name()
    job = live.job(prompt=name, max_new_tokens=2, group=(group := str(uuid.uuid4())))
    (evidence,) = live.http.get(f"/v1/jobs/{job['id']}/evidence").json()["jobs"]
    for _ in "before the erasure", "after it":
        assert live.job(path="/v1/replays", **evidence)["group"] == group
        erase(live, job)
        assert locations_of(live, name) == []


def test_later_stages_of_a_canvas_take_its_group_and_nothing_follows_an_erasure(live, on_canvas):
    name, group = new_name(), str(uuid.uuid4())
    stages = [canvas.stage("hpi", case=name, group=group), canvas.stage("pe")]
    other = [canvas.stage("hpi", case="Another patient.", group="other").set(immutable=True), canvas.stage("pe")]
    chain(*stages, *other)().get(timeout=60)
    ref = {"workup_ref": stages[1].kwargs["job"]}
    note, stages = canvas.put(name, after=ref), [*stages, canvas.stage("ddx")]
    stages[2].delay(note).get(timeout=60)
    assert [job_of(live, stage)["group"] for stage in stages + other] == [group] * 3 + ["other"] * 2
    assert len(live.http.delete(f"/v1/groups/{group}").json()["jobs"]) == 3

    for after in ref, note:
        with pytest.raises(JobError) as caught:
            canvas.put(name, after=after)
        assert caught.value.code == "text_gone"
    with pytest.raises(JobError, match="text_gone"):
        canvas.stage("cdf", input=name).delay(ref).get(timeout=60)
    assert locations_of(live, name) == []


CORRECTIONS = {"hpi": lambda word: {"complaint": word}, "ddx": lambda word: {"differential": [word, word]}}


class RandomCase:
    """One case, and whatever a team might do with it."""

    def __init__(self, site, chance):
        self.site, self.chance, self.name, self.group = site, chance, new_name(), str(uuid.uuid4())
        self.firsts, self.workups, self.jobs, self.evidence = [], [], [], []

    def keep(self, shown):
        (self.workups if "jobs" in shown else self.jobs).append(shown)
        if self.chance.random() < 0.8:
            shown = self.site.finish(shown)
            self.jobs += shown.get("jobs", [])
        return shown

    def post(self, path, **body):
        response = self.site.http.post(path, json=body)
        assert response.status_code in (200, 202, 409, 410), response.text
        if response.status_code == 202:
            self.keep(response.json())
        elif response.status_code == 200 and "jobs" in response.json():
            self.workups.append(response.json())

    def any_job(self):
        return self.chance.choice(self.jobs + [job for each in self.workups for job in each["jobs"]])

    def limit(self):
        """A limit of 1 fails the stage."""
        return self.chance.choice([1, 200])

    def submit(self):
        stages = ["hpi", "pe", "ddx"][: self.chance.randint(1, 3)]
        options = {"inputs": {"cdf": self.name}, "metadata": {"name": self.name}, "max_new_tokens": self.limit()}
        shown = self.site.submit("/v1/workups", case=self.name, group=self.group, stages=stages, **options)
        self.firsts.append(self.keep(shown))

    def canvas(self):
        first = canvas.stage("hpi", case=self.name, group=self.group, max_new_tokens=self.limit())
        later = canvas.stage("pe", input=self.name)
        chain(first, later)()
        self.firsts.append(self.keep(job_of(self.site, first)))
        self.keep(job_of(self.site, later))

    def hand_on(self):
        with suppress(WorkupError):
            note = canvas.put(self.name, after={"workup_ref": self.any_job()["id"]})
            (stage := canvas.stage("cdf", input=self.name)).delay(note)
            self.keep(job_of(self.site, stage))

    def cancel(self):
        self.post(f"/v1/jobs/{self.any_job()['id']}/cancel")

    def resume(self):
        if self.workups:
            moved = self.chance.choice([{}, {"group": "elsewhere"}])
            self.post(
                f"/v1/workups/{self.chance.choice(self.workups)['id']}/resume", max_new_tokens=self.limit(), **moved
            )

    def amend(self):
        for shown in self.chance.choices(self.workups, k=1) if self.workups else ():
            written = [job for job in self.site.read(shown)["jobs"] if job["result"] and job["stage"] in CORRECTIONS]
            for job in written[-1:]:
                output = CORRECTIONS[job["stage"]](uuid.uuid4().hex[:8])
                self.post(f"/v1/workups/{shown['id']}/amend", stage=job["stage"], json=output, reason=self.name)

    def sign(self):
        for shown in self.workups[-1:]:
            seen = [(job["receipt"] or {}).get("output_sha256") or "0" * 64 for job in self.site.read(shown)["jobs"]]
            self.post(f"/v1/workups/{shown['id']}/sign", seen=seen)

    def reject(self):
        for shown in self.workups[-1:]:
            self.post(f"/v1/workups/{shown['id']}/reject", reason=self.name)

    def rerun(self):
        if self.workups:
            self.post(f"/v1/workups/{self.chance.choice(self.workups)['id']}/rerun", max_new_tokens=self.limit())

    def replay(self):
        shown = self.chance.choice([self.any_job(), *self.workups])
        self.post(f"/v1/{'workups' if 'jobs' in shown else 'jobs'}/{shown['id']}/replay")

    def replay_evidence(self):
        self.evidence += self.site.http.get(f"/v1/jobs/{self.any_job()['id']}/evidence").json().get("jobs", [])
        if self.evidence:
            self.post("/v1/replays", **self.chance.choice(self.evidence))

    def erase_a_part(self):
        erase(self.site, self.chance.choice([self.any_job(), *self.workups]))

    def erase_all(self):
        if self.chance.random() < 0.5:
            assert self.site.http.delete(f"/v1/groups/{self.group}").status_code == 200
            return
        for shown in self.firsts:
            erase(self.site, shown)


@pytest.mark.parametrize("seed", range(8))
def test_after_any_sequence_of_actions_an_erased_case_is_nowhere(live, on_canvas, seed):
    patient, bystander = RandomCase(live, chance := random.Random(seed)), live.job(prompt="Kept.", max_new_tokens=1)
    chance.choice([patient.submit, patient.submit, patient.canvas])()
    assert locations_of(live, patient.name)
    names = ["submit", "canvas", "hand_on", "cancel", "erase_a_part", *["resume", "replay", "replay_evidence"] * 2]
    for name in chance.choices([*names, "rerun", "reject", *["amend", "amend", "sign"] * 2], k=16):
        getattr(patient, name)()
    patient.erase_all()
    assert locations_of(live, patient.name) == []
    assert not [shown for shown in patient.workups + patient.jobs if patient.name in api_responses(live, shown)]
    assert patient.name not in live.http.get("/v1/dataset?limit=200").text
    wait_until(lambda: not live.broker.redis.exists(*messages.QUEUE_KEYS))
    assert locations_of(live, patient.name) == []
    assert live.http.get(f"/v1/jobs/{bystander['id']}/request").json()["prompt"] == "Kept."
