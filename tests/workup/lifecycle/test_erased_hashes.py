"""After an erasure, no hash or length tells which of two likely texts it was."""

import json
import re

import pytest

from tests.support import stored
from tests.support.simulated import SimulatedSite, definition
from workup.jobs import Outcome, outbox
from workup.types import Generation, Message, Result, hash_text

HOOK = {"webhook_urls": "http://127.0.0.1:9/hook", "webhook_secret": "whsec_" + "a" * 32}
LABELS = {"no": 1, "an emergency that cannot wait": 9}


def run_and_erase(simulated, label, tokens):
    """Runs and erases a work-up that has everything which repeats a hash.

    That is a later stage, a signature, a replay, an idempotency key and unsent webhooks.
    """
    simulated.install(first=definition("ab", a='"always"'))
    body = {"case": f"Is it {label}?", "webhook": HOOK["webhook_urls"]}
    headers = {"Authorization": "Bearer ward", "Idempotency-Key": "one"}
    workup = simulated.http.post("/v1/workups", json=body, headers=headers).json

    def work(of):
        for job in [job for job in simulated.read(of)["jobs"] if job["status"] == "queued"]:
            counts = {"prompt_tokens": tokens, "generated_tokens": tokens}
            result = Result(text=label, json=None, finish_reason="stop", **counts)
            generation = Generation(messages=[Message(role="user", content=label)], format="text")
            outcome = Outcome(
                "succeeded", result=result, generation=generation, input_sha256=hash_text(label), **counts
            )
            stored.end(simulated.db, job["id"], outcome, stored.claim(simulated.db, job["id"]).lease_token)

    work(workup)
    simulated.sign(workup)
    work(workup)
    work(simulated.act("ward", "replay", workup))
    assert hash_text(label) in json.dumps(simulated.read(workup))
    assert hash_text(label) in json.dumps(webhook_bodies(simulated))
    assert simulated.http.post("/v1/workups", json={"case": "Other."}, headers=headers).status_code == 409
    assert simulated.call("ward", "DELETE", f"workups/{workup['id']}")["remains"] == []
    assert simulated.http.post("/v1/workups", json=body, headers=headers).json["id"] == workup["id"]
    return simulated.read(workup)


def webhook_bodies(simulated):
    with simulated.db.write() as tx:
        return [each.body for each in outbox.claim_due(tx, {HOOK["webhook_urls"]: 99}, 0)]


def all_rows(simulated):
    with simulated.db.read() as tx:
        return {table: tx.rows(f"SELECT * FROM {table}") for table in stored.tables(tx)}


def masked_rows(rows):
    """What is left when ids and hashes are masked."""
    return sorted(re.sub(r"[0-9a-f-]{32,}", "*", json.dumps(row, default=len)) for row in rows)


@pytest.fixture
def simulated(store, monkeypatch):
    return SimulatedSite(store, monkeypatch, **HOOK)


def test_two_erased_answers_leave_the_same_record(simulated):
    left = []
    for label, tokens in [*LABELS.items(), *LABELS.items()]:
        for file in simulated.db.settings.data_dir.glob("signed-*"):
            file.unlink()
        shown = run_and_erase(simulated, label, tokens)
        tables = all_rows(simulated)
        del tables["wu_settings"]
        tables["shown"] = [
            shown,
            *webhook_bodies(simulated),
            simulated.call("ada", "GET", f"workups/{shown['id']}/evidence")["jobs"],
        ]
        hashes = set(re.findall("[0-9a-f]{64}", json.dumps(tables, default=len)))
        left.append((hashes, {name: masked_rows(rows) for name, rows in tables.items()}))
    (no, shape_of_no), (yes, shape_of_yes), (no_again, _), (yes_again, _) = left
    assert shape_of_no == shape_of_yes
    # A hash of the text would recur with it, and only with it.
    assert no & no_again == yes & yes_again == no & yes


def test_no_plain_hash_is_left_in_a_table_in_redis_or_in_a_freed_page(simulated):
    run_and_erase(simulated, "no", 1)
    assert stored.locations_of(simulated.site, hash_text("no")) == []
    assert stored.files_with(hash_text("no"), simulated.site.folder) == []
