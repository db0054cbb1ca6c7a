"""Whatever people do to work-ups, no stage reads an output that lacks its review, and no erased text survives.

The actions go through the real routes, on both databases. The test keeps its own account of what needs review.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass, field

from tests.support.simulated import DAY_MS, SimulatedSite, parse_stage_file
from tests.support.stored import locations_of
from workup.audit import Evidence, ledger, verify_evidence
from workup.db import new_id

CHAIN = "abcde"
# Most walks have an interview, a fan-out, a condition and a wait for findings.
FLOW = {
    "a": 'interview = { max_turns = 2, until = "a.done" }\nschema.properties.question.type = "string"',
    "c": 'for_each = "b.items"\ntemplate = "{{ item }}"',
    "d": 'when = "b.refer"',
    "e": "needs_input = true",
}
ALWAYS, ON_DOUBT, IF_URGENT = '"always"', "{ below = 0.5 }", '{ when = "b.urgent" }'
RELEASES = {"strict": {"a": ALWAYS, "c": ON_DOUBT}, "later": {"b": IF_URGENT, "d": ALWAYS}, "lax": {}}
STAGES = [None] * 12 + ["a", "ab", "ab", "abc", "b", "bc", "bcde", "c", "ae", "abe", "de"]
WAITING = ("needs_review", "needs_input")
ACTIONS = ["work", "cancel", "resume", "amend", "sign", "reject", "copy", "change_release", "a_month_passes", "erase"]
ACTIONS += ["answer", "end_interview"]
COMMON = ["work", "answer", "resume", "amend", "sign"]
# By the work-up's status. Any action may be tried, but most are ones that will be accepted.
LIKELY = {
    "queued": ["work"] * 40,
    "running": ["work"] * 40,
    "needs_input": ["answer"] * 24 + ["resume"] * 10 + ["end_interview"] * 5 + ["amend", "sign"] * 2,
    "needs_review": ["sign"] * 16 + ["amend"] * 10,
    "succeeded": ["resume"] * 12 + ["amend"] * 12 + ["sign", "copy", "change_release"] * 4,
    "failed": ["resume"] * 20 + ["amend", "change_release"] * 4,
    "cancelled": ["resume"] * 20,
    "rejected": ["copy"] * 5,
}


def release(flow, rules):
    keys = {stage: [flow.get(stage, ""), f"review = {rules[stage]}" if stage in rules else ""] for stage in CHAIN}
    return parse_stage_file(
        "\n".join([f"chain = {list(CHAIN)}", *(f"[stages.{s}]\n" + "\n".join(keys[s]) for s in CHAIN)])
    )


@dataclass(eq=False)
class Case:
    id: str
    # This string is in every text of the work-up, and of the work-ups that were made from it.
    secret: str
    is_trial: bool = False
    is_original: bool = True
    # The releases whose review rules apply to the work-up.
    releases: set = field(default_factory=set)

    def __getitem__(self, name):
        return getattr(self, name)


class RandomWalk:
    def __init__(self, simulated, flow, seed, accepted):
        self.simulated = simulated.install(**{name: release(flow, rules) for name, rules in RELEASES.items()})
        self.flow, self.pick, self.accepted, self.urgent = flow, random.Random(seed).choice, accepted, set()
        for file in simulated.db.settings.data_dir.glob("signed-*"):
            file.unlink()
        self.default, self.all, self.doubtful, self.erased, self.histories = "strict", [], set(), set(), {}

    def walk(self, steps):
        for step in range(steps):
            while not self.all or step % 22 == 0:
                self.change_release()
                if self.submit():
                    break
            case = self.pick(self.all[-2:] * 4 + self.all)
            action = self.pick(ACTIONS + LIKELY[self.simulated.read(case)["status"]])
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
        entries = map(json.loads, self.simulated.site.query(ledger.page, 1, 10_000))
        return {each["job_id"] for entry in entries if entry["kind"] == "signature" for each in entry["seen"]}

    def unreviewed(self, case, jobs):
        rules = [item for name in case.releases for item in RELEASES[name].items()]
        held = {ALWAYS: {job["id"] for job in jobs}, ON_DOUBT: self.doubtful, IF_URGENT: self.urgent}
        needed = [job for stage, rule in rules for job in jobs if job["stage"] == stage and job["id"] in held[rule]]
        # The first output after a reviewed stage that was left out stands in for that, unless its condition skipped it.
        for left_out in dict(rules).keys() - {job["stage"] for job in jobs} - self.skipped(jobs):
            needed += [job for job in jobs if job["stage"] > left_out][:1]
        return set() if case.is_trial else {job["id"] for job in needed} - self.signed()

    def skipped(self, jobs):
        """Returns the stages that the stage file's conditions skip. If the deciding text was erased, any may be."""
        decides = [job["result"] and job["result"]["json"] for job in jobs if job["stage"] == "b" and self.flow]
        fields = {"c": "items", "d": "refer"}
        return {stage for output in decides for stage, name in fields.items() if not (output and output[name])}

    def output(self):
        return {
            "question": "Since when?",
            "done": self.pick([False, False, True]),
            "items": self.pick([[], ["x"], ["x", "y"], ["x", "y", "z"]]),
            "refer": self.pick([False, True]),
            "urgent": self.pick([False, False, True]),
        }

    def submit(self):
        secret, skips = new_id(), self.pick([False] * 9 + [True])
        text = {"inputs": self.pick([{}, {"e": secret}]), "metadata": {"name": secret}}
        text["interviewed"] = self.pick([False] * 4 + [True])
        return "id" in self.keep(
            self.simulated.submit(secret, **text, **self.options(), skip_review=skips), secret, is_trial=skips
        )

    def work(self, case):
        jobs, how = self.simulated.read(case)["jobs"], self.pick(["sure"] * 5 + ["doubtful"] * 3 + ["fails"])
        if queued := [job for job in jobs if job["status"] == "queued"]:
            job, output = self.pick(queued), self.output()
            # A question draws on the earlier ones before the interview is reviewed, and an item on no other item.
            assert not self.unreviewed(case, [each for each in jobs if each["stage"] < job["stage"]])
            self.doubtful |= {job["id"]} if how == "doubtful" else set()
            self.urgent |= {job["id"]} if output["urgent"] else set()
            self.simulated.work(job["id"], 0.1 if how == "doubtful" else 1, fails=how == "fails", **output)
            self.accepted["item"] += job["index"] is not None

    def answer(self, case):
        waiting = self.simulated.read(case)["waiting_for"] or {}
        turn = self.pick([waiting.get("turn") or 1] * 4 + [1, 2])
        return self.simulated.act("ward", "turns", case, turn=turn, text=case.secret)

    def end_interview(self, case):
        return self.simulated.act("ward", "turns", case, done=True)

    def cancel(self, case):
        assert self.simulated.act("ward", "cancel", case)["status"] not in ("queued", "running", *WAITING)

    def resume(self, case):
        options = self.options() | self.pick([{}, {"stages": None}, {"stages": None, "inputs": {"e": case.secret}}])
        if "id" in (answer := self.simulated.act("ward", "resume", case, **options)):
            assert answer["id"] == case.id
            case.releases |= {self.default, answer["release"]}
        return answer

    def amend(self, case):
        job, output = self.pick(self.simulated.read(case)["jobs"]), self.output() | {case.secret: new_id()}
        body = {"json": output, "reason": case.secret, "seen": self.simulated.seen(case)}
        body |= {name: job[name] for name in ("stage", "turn", "index")}
        answer = self.simulated.act(self.pick(["ito", "roy"]), "amend", case, **body)
        if "id" in answer and output["urgent"]:
            self.urgent.add([event for event in answer["history"] if event["kind"] == "amendment"][-1]["job_id"])
        assert "code" in answer or (answer["id"] == case.id and not case.is_trial)
        return answer

    def sign(self, case):
        answer = self.simulated.sign(case, self.pick(["ito", "roy"]))
        assert "code" in answer or (answer["status"] != "needs_review" and not case.is_trial)
        return answer

    def reject(self, case):
        answer = self.simulated.act("roy", "reject", case, reason=case.secret)
        assert "code" in answer or answer["status"] == "rejected"
        return answer

    def copy(self, case):
        action = self.pick(["rerun", "replay"])
        answer = self.simulated.act("ward", action, case, release=self.options()["release"])
        return self.keep(answer, case.secret, is_trial=action == "replay", is_original=False)

    def change_release(self, _=None):
        name, action = self.pick(list(RELEASES)), self.pick(["use"] * 12 + ["retire"])
        if "code" not in self.simulated.call("ada", "POST", f"releases/{name}/{action}") and action == "use":
            self.default = name

    def a_month_passes(self, _):
        before = [self.simulated.read(case) for case in self.all]
        self.simulated.advance_clock(30 * DAY_MS)
        for earlier in before:
            now, kinds = self.simulated.read(earlier), [event["kind"] for event in earlier["history"]]
            if earlier["status"] in ("queued", "running", "needs_review") or "signature" in kinds:
                assert now == earlier
            else:
                assert all(job["text_state"] != "kept" for job in now["jobs"])

    def erase(self, case, whole=None):
        whole, last = whole or self.pick([True, False]), self.simulated.read(case)["jobs"][-1]["id"]
        assert "id" in self.simulated.call("ward", "DELETE", f"workups/{case.id}" if whole else f"jobs/{last}")
        if whole and case.is_original:
            self.erased.add(case.secret)

    def statuses_are_true_and_erased_text_is_nowhere(self):
        shown = {each["id"]: each for each in self.simulated.call("ada", "GET", "workups?limit=200")["items"]}
        for case in self.all:
            now = shown[case.id]
            if now["status"] == "succeeded":
                assert {job["status"] for job in now["jobs"]} == {"succeeded"}
                assert sorted([*{job["stage"] for job in now["jobs"]}, *now["skipped"]]) == now["stages"]
                assert now["replay_of"] or set(now["skipped"]) <= {"a", *self.skipped(now["jobs"])}
                assert not self.unreviewed(case, now["jobs"])
            assert (now["status"] in ("queued", "running")) == any(job["status"] == "queued" for job in now["jobs"])
            assert (now["status"] in WAITING) == bool(now["waiting_for"])
            history, earlier = [(e["kind"], e["by"], e["at"]) for e in now["history"]], self.histories.get(case.id, [])
            assert history[: len(earlier)] == earlier
            assert now["status"] == "rejected" or "rejection" not in [kind for kind, *_ in history]
            self.histories[case.id] = history
        assert not [secret for secret in self.erased if secret in str(shown)]

    def the_record_agrees(self):
        shown = [self.simulated.read(case) for case in self.all]
        jobs = [job for each in shown if each["status"] != "rejected" for job in each["jobs"] if job["result"]]
        standing = {job["correction"] or job["id"] for job in jobs}
        amended = {job["correction"] or job["id"] for job in jobs if job["amends"] or job["correction"]}
        dataset = self.simulated.call("ito", "GET", "dataset?limit=200&include_unsigned=true")["items"]
        assert {each["job_id"] for each in dataset} == standing & (self.signed() | amended)
        corrections = {job["correction"] for job in jobs}
        assert {each["job_id"] for each in dataset if each["signed"]} - corrections == standing & self.signed()
        export = self.simulated.http.get("/v1/ledger/export", headers={"Authorization": "Bearer ada"}).text.splitlines()
        for each in shown:
            if "jobs" in (evidence := self.simulated.call("ada", "GET", f"workups/{each['id']}/evidence")):
                assert verify_evidence(Evidence.model_validate(evidence), export).ok
        for case in self.all:
            if case.is_original:
                self.erase(case, whole=True)
                assert locations_of(self.simulated.site, case.secret) == []


def test_review_and_erasure_hold_under_any_sequence_of_actions(store, monkeypatch):
    simulated, accepted = SimulatedSite(store, monkeypatch), Counter()
    for seed in range(8) if store.db.is_sqlite else range(8, 11):
        RandomWalk(simulated, FLOW if seed % 3 else {}, seed, accepted).walk(90)
    # PostgreSQL's walks are too few to be sure of the rare actions.
    assert all(accepted[action] for action in ([*ACTIONS, "item"] if store.db.is_sqlite else COMMON)), accepted
