"""The real API in the test's own process, with a clock that the test moves and the test acting as the worker."""

import json
import tomllib

from tests.support import stored
from workup.jobs import Outcome, endings, queries, records
from workup.lifecycle import retention
from workup.releases import changes
from workup.stages import ReleaseDefinition
from workup.types import Generation, Message, Result
from workup_api.app import create_app
from workup_api.services import Service
from workup_worker.jobs.context import gather_context

DAY_MS = 86_400_000
KEYS = "ward:ward,ito:ito:reviewer,roy:roy:reviewer,ada:ada:admin,eve:eve:auditor"


def reset_database(db):
    """Deletes all records, and registers a worker with so many slots that any queued job may start."""
    with db.write() as tx:
        for table in set(stored.tables(tx)) - {"wu_settings"}:
            tx.run(f"DELETE FROM {table}")
        tx.set_setting("default_release", None)
        manifest = json.dumps({"name": "worker", "status": "ready"})
        tx.insert("wu_workers", name="worker", slots=999, until=2**50, manifest=manifest)


def definition(chain, **review):
    """Returns a release in which each letter of `chain` is a stage on the base model. `review` has TOML rules."""
    rules = tomllib.loads("\n".join(f"{stage} = {rule}" for stage, rule in review.items()))
    return ReleaseDefinition(
        chain=list(chain), stages={each: {"adapter": "base", "review": rules.get(each)} for each in chain}
    )


def parse_stage_file(text):
    """Parses a stage file, and puts each of its stages on the base model."""
    file = tomllib.loads(text)
    return ReleaseDefinition(
        **file | {"stages": {name: {"adapter": "base", **keys} for name, keys in file["stages"].items()}}
    )


class SimulatedSite:
    def __init__(self, site, monkeypatch, **settings):
        monkeypatch.setattr(Service, "start", lambda service: service)
        app = create_app(site.settings(**{"api_keys": KEYS, **settings}))
        self.site, self.http, self.db = site, app.test_client(), app.extensions["workup"].db
        self.now = 1_800_000_000_000
        self.db.clock = lambda: self.now

    def install(self, **releases):
        """Empties the database and adds these releases. The first becomes the default."""
        reset_database(self.db)
        with self.db.write() as tx:
            for name, each in releases.items():
                changes.accept(tx, changes.add(tx, name, each, "ada"), [])
            changes.use(tx, next(iter(releases)), "ada")
        return self

    def call(self, who, method, path, **body):
        headers = {"Authorization": f"Bearer {who}"}
        answer = self.http.open(f"/v1/{path}", method=method, headers=headers, json=body if method == "POST" else None)
        assert answer.status_code < 500, answer.text
        return answer.json

    def submit(self, case="A cough.", who="ward", **options):
        return self.call(who, "POST", "workups", case=case, **options)

    def read(self, workup):
        return self.call("ada", "GET", f"workups/{workup['id']}")

    def act(self, who, action, workup, **body):
        """Posts to one of the work-up's action routes, such as `resume` or `amend`."""
        return self.call(who, "POST", f"workups/{workup['id']}/{action}", **body)

    def seen(self, workup):
        """Returns the hashes of the work-up's outputs, as `sign` and `amend` take them."""
        return [job["receipt"]["output_sha256"] for job in self.read(workup)["jobs"] if job["status"] == "succeeded"]

    def sign(self, workup, who="ito", **body):
        return self.act(who, "sign", workup, seen=self.seen(workup) or ["0" * 64], **body)

    def work(self, job_id, confidence=1.0, fails=False, schema=None, **fields):
        """Runs one job as a worker would. Its output repeats everything that the job was given, and adds `fields`."""
        token = stored.claim(self.db, job_id).lease_token
        if fails:
            return stored.end(self.db, job_id, endings.failed("broken", "It broke."), token)
        with self.db.read() as tx:
            job = records.get(tx, job_id)
            if pinned := queries.generation(tx, job):
                prompt = pinned.messages[0].text
            else:
                context, _ = gather_context(tx, job, queries.request(tx, job), needs_text=True)
                prompt = f"{context.case} {context.inputs} {list(context.outputs)} {context.item or ''}"
        output = {"read": prompt, "job": job_id, **fields}
        result = Result(text=json.dumps(output), json=output, finish_reason="stop", prompt_tokens=1, generated_tokens=1)
        result.confidence = {"/read": confidence}
        form = {"format": "json", "json_schema": schema and json.dumps(schema)}
        generation = pinned or Generation(messages=[Message(role="user", content=prompt)], **form)
        return stored.end(self.db, job_id, Outcome("succeeded", result=result, generation=generation), token)

    def run(self, workup, **how):
        """Runs the work-up's jobs until it ends or waits for a person."""
        while (now := self.read(workup))["status"] in ("queued", "running"):
            self.work(next(job["id"] for job in now["jobs"] if job["status"] == "queued"), **how)
        return now

    def advance_clock(self, milliseconds):
        self.now += milliseconds
        retention.expire(self.db)
