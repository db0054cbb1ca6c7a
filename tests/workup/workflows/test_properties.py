"""Whatever people do to work-ups, no stage reads an output that lacks its review, and no erased text survives.

The actions go through the real routes, on both databases. The test keeps its own account of what needs review.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass, field

from tests.support.played import DAY_MS, Played, definition
from tests.support.stored import holders
from workup.audit import Evidence, ledger, verify_evidence
from workup.db import new_id

CHAIN = "abcd"
RELEASES = {
    "strict": definition(CHAIN, a='"always"', c="{ below = 0.5 }"),
    "later": definition(CHAIN, b='"always"'),
    "lax": definition(CHAIN),
}
ALWAYS, ON_DOUBT = {"strict": "a", "later": "b", "lax": ""}, {"strict": "c", "later": "", "lax": ""}
STAGES = [None] * 5 + ["a", "a", "ab", "ab", "abc", "b", "bc", "c", "ad", "cd"]
ACTIONS = ["work", "cancel", "resume", "amend", "sign", "reject", "copy", "change_release", "a_month_passes", "erase"]
# By the work-up's status. Any action may be tried, but most are ones that will be accepted.
LIKELY = {
    "queued": ["work"] * 40,
    "running": ["work"] * 40,
    "needs_review": ["sign"] * 16 + ["amend"] * 10,
    "succeeded": ["resume"] * 12 + ["amend"] * 12 + ["sign", "copy", "change_release"] * 4,
    "failed": ["resume"] * 20 + ["amend", "change_release"] * 4,
    "cancelled": ["resume"] * 20,
    "rejected": ["copy"] * 5,
}


@dataclass(eq=False)
class Case:
    id: str
    # It is in every text of the work-up, and of those that were made from it.
    secret: str
    is_trial: bool = False
    is_original: bool = True
    # Those whose rules apply to it.
    releases: set = field(default_factory=set)

    def __getitem__(self, name):
        return getattr(self, name)


class Clinic:
    def __init__(self, played, seed, accepted):
        self.played, self.pick, self.accepted = played.install(**RELEASES), random.Random(seed).choice, accepted
        for file in played.db.settings.data_dir.glob("signed-*"):
            file.unlink()
        self.default, self.all, self.doubtful, self.erased, self.histories = "strict", [], set(), set(), {}

    def walk(self, steps):
        for step in range(steps):
            while not self.all or step % 12 == 0:
                self.change_release()
                if self.submit():
                    break
            case = self.pick(self.all[-2:] * 4 + self.all)
            action = self.pick(ACTIONS + LIKELY[self.played.read(case)["status"]])
            answer = getattr(self, action)(case)
            self.accepted[action] += "code" not in (answer or {})
            self.statuses_are_true_and_erased_text_is_nowhere()
        self.the_record_agrees()

    def options(self):
        stages = self.pick(STAGES)
        return {"release": self.pick([None, None, None, *RELEASES]), "stages": stages and list(stages)}

    def keep(self, answer, secret, **facts):
        if "id" in answer:
            self.all.append(Case(answer["id"], secret, **facts, releases={self.default, answer["release"]}))
        return answer

    def signed(self):
        entries = map(json.loads, self.played.site.query(ledger.page, 1, 10_000))
        return {each["job_id"] for entry in entries if entry["kind"] == "signature" for each in entry["seen"]}

    def unreviewed(self, case, jobs):
        always, on_doubt = ("".join(rules[name] for name in case.releases) for rules in (ALWAYS, ON_DOUBT))
        needed = [j for j in jobs if j["stage"] in always or (j["stage"] in on_doubt and j["id"] in self.doubtful)]
        # The first output after a reviewed stage that was left out stands in for that.
        for left_out in set(always + on_doubt) - {job["stage"] for job in jobs}:
            needed += [job for job in jobs if job["stage"] > left_out][:1]
        return set() if case.is_trial else {job["id"] for job in needed} - self.signed()

    def submit(self):
        secret, skips = new_id(), self.pick([False] * 9 + [True])
        text = {"inputs": {"d": secret}, "metadata": {"name": secret}}
        return "id" in self.keep(
            self.played.submit(secret, **text, **self.options(), skip_review=skips), secret, is_trial=skips
        )

    def work(self, case):
        jobs, how = self.played.read(case)["jobs"], self.pick(["sure"] * 5 + ["doubtful"] * 3 + ["fails"])
        for place in [place for place, job in enumerate(jobs) if job["status"] == "queued"][:1]:
            assert not self.unreviewed(case, jobs[:place])
            self.doubtful |= {jobs[place]["id"]} if how == "doubtful" else set()
            self.played.work(jobs[place]["id"], 0.1 if how == "doubtful" else 1, fails=how == "fails")

    def cancel(self, case):
        assert self.played.act("ward", "cancel", case)["status"] not in ("queued", "running", "needs_review")

    def resume(self, case):
        if "id" in (
            answer := self.played.act("ward", "resume", case, **self.options() | self.pick([{}, {"stages": None}]))
        ):
            assert answer["id"] == case.id
            case.releases |= {self.default, answer["release"]}
        return answer

    def amend(self, case):
        stage = self.pick(self.played.read(case)["jobs"])["stage"]
        body = {"stage": stage, "json": {case.secret: new_id()}, "reason": case.secret, "seen": self.played.seen(case)}
        answer = self.played.act(self.pick(["ito", "roy"]), "amend", case, **body)
        assert "code" in answer or (answer["id"] == case.id and not case.is_trial)
        return answer

    def sign(self, case):
        answer = self.played.sign(case, self.pick(["ito", "roy"]))
        assert "code" in answer or (answer["status"] != "needs_review" and not case.is_trial)
        return answer

    def reject(self, case):
        answer = self.played.act("roy", "reject", case, reason=case.secret)
        assert "code" in answer or answer["status"] == "rejected"
        return answer

    def copy(self, case):
        action = self.pick(["rerun", "replay"])
        answer = self.played.act("ward", action, case, release=self.options()["release"])
        return self.keep(answer, case.secret, is_trial=action == "replay", is_original=False)

    def change_release(self, _=None):
        name, action = self.pick(list(RELEASES)), self.pick(["use"] * 12 + ["retire"])
        if "code" not in self.played.call("ada", "POST", f"releases/{name}/{action}") and action == "use":
            self.default = name

    def a_month_passes(self, _):
        before = [self.played.read(case) for case in self.all]
        self.played.pass_time(30 * DAY_MS)
        for earlier in before:
            now, kinds = self.played.read(earlier), [event["kind"] for event in earlier["history"]]
            if earlier["status"] in ("queued", "running", "needs_review") or "signature" in kinds:
                assert now == earlier
            else:
                assert all(job["text_state"] != "kept" for job in now["jobs"])

    def erase(self, case, whole=None):
        whole, last = whole or self.pick([True, False]), self.played.read(case)["jobs"][-1]["id"]
        assert "id" in self.played.call("ward", "DELETE", f"workups/{case.id}" if whole else f"jobs/{last}")
        if whole and case.is_original:
            self.erased.add(case.secret)

    def statuses_are_true_and_erased_text_is_nowhere(self):
        shown = {each["id"]: each for each in self.played.call("ada", "GET", "workups?limit=200")["items"]}
        for case in self.all:
            now = shown[case.id]
            if now["status"] == "succeeded":
                assert [(job["stage"], job["status"]) for job in now["jobs"]] == [
                    (s, "succeeded") for s in now["stages"]
                ]
                assert not self.unreviewed(case, now["jobs"])
            assert (now["status"] in ("queued", "running")) == any(job["status"] == "queued" for job in now["jobs"])
            assert (now["status"] == "needs_review") == bool(now["waiting_for"])
            history, earlier = [(e["kind"], e["by"], e["at"]) for e in now["history"]], self.histories.get(case.id, [])
            assert history[: len(earlier)] == earlier
            assert now["status"] == "rejected" or "rejection" not in [kind for kind, *_ in history]
            self.histories[case.id] = history
        assert not [secret for secret in self.erased if secret in str(shown)]

    def the_record_agrees(self):
        shown = [self.played.read(case) for case in self.all]
        standing = {j["id"] for each in shown if each["status"] != "rejected" for j in each["jobs"] if j["result"]}
        amended = {job["id"] for each in shown for job in each["jobs"] if job["amends"]}
        dataset = {each["job_id"] for each in self.played.call("ito", "GET", "dataset?limit=200")["items"]}
        assert dataset == standing & (self.signed() | amended)
        export = self.played.http.get("/v1/ledger/export", headers={"Authorization": "Bearer ada"}).text.splitlines()
        for each in shown:
            if "jobs" in (evidence := self.played.call("ada", "GET", f"workups/{each['id']}/evidence")):
                assert verify_evidence(Evidence.model_validate(evidence), export).ok
        for case in self.all:
            if case.is_original:
                self.erase(case, whole=True)
                assert holders(self.played.site, case.secret) == []


def test_review_and_erasure_hold_under_any_sequence_of_actions(store, monkeypatch):
    played, accepted = Played(store, monkeypatch), Counter()
    for seed in range(12) if store.db.is_sqlite else range(12, 16):
        Clinic(played, seed, accepted).walk(60)
    assert all(accepted[action] for action in ACTIONS), accepted
