"""Delivery of signed notes to a FHIR server. The test takes each attempt from the outbox, as `OutboxSender` does."""

import asyncio
import json
import time

import pytest
import structlog
from joserfc.jwk import ECKey, RSAKey

from tests.support import fhir, stored
from tests.support.simulated import DAY_MS, SimulatedSite, parse_stage_file
from workup.errors import SetupError
from workup.jobs import outbox
from workup.maintenance import backup, restore
from workup.system import Settings
from workup.workflows import deliveries
from workup_api.fhir.client import FhirClient

PATIENT = {"id": "MRN-4471", "system": "https://hospital.example/mrn", "name": "Zofia Quillfeather"}
STAGES = 'chain = ["hpi"]\nstages.hpi.review = "always"'
BUSY = (503, {})


@pytest.fixture
def server():
    with fhir.FhirServer() as server:
        yield server


def playing(site, monkeypatch, server, **settings):
    site.prepare()
    return SimulatedSite(site, monkeypatch, fhir_url=server.url, **settings).install(first=parse_stage_file(STAGES))


@pytest.fixture
def simulated(site, monkeypatch, server):
    return playing(site, monkeypatch, server, fhir_token="secret")


def signed(simulated, patient=PATIENT):
    return simulated.sign(simulated.run(simulated.submit(patient=patient)))


def amend(simulated, workup, text="Corrected."):
    simulated.now += 1000
    return simulated.act("ito", "amend", workup, stage="hpi", json={"read": text}, seen=simulated.seen(workup))


def reject(simulated, workup):
    return simulated.act("roy", "reject", workup, reason="Wrong patient.")


def take(simulated):
    with simulated.db.write() as tx:
        return outbox.claim_due(tx, {outbox.FHIR_ADDRESS: 4}, lease_seconds=30)


def send(simulated, after_ms=0):
    """Every try that is due."""
    simulated.now += after_ms
    while taken := take(simulated):
        for each in taken:
            asyncio.run(simulated.http.application.extensions["workup"].notes.deliver(each))


def outcome(simulated, workup):
    delivery = simulated.read(workup)["delivery"]
    return delivery["state"], delivery["code"]


def test_a_lost_reply_and_a_retry_store_one_document(store, monkeypatch, server):
    simulated = playing(store, monkeypatch, server, fhir_token="secret")
    workup = simulated.run(simulated.submit(patient=PATIENT))
    assert workup["delivery"] is None and not take(simulated)
    assert simulated.sign(workup)["delivery"]["state"] == "pending"
    server.script = ["lose"]
    send(simulated)
    assert outcome(simulated, workup) == ("pending", "no_answer")
    send(simulated, 1100)
    delivery, (document,) = simulated.read(workup)["delivery"], server.documents()
    assert (delivery["state"], delivery["tries"]) == ("delivered", 2)
    assert delivery["document"] == document["masterIdentifier"]["value"]
    assert [len(server.store.search(kind)) for kind in ("Provenance", "Practitioner", "Device")] == [1, 1, 1]
    assert server.posts == [simulated.call("ward", "GET", f"workups/{workup['id']}/note?format=fhir")] * 2
    assert server.authorizations == ["Bearer secret"] * 2
    send(simulated, DAY_MS)
    assert len(server.posts) == 2
    assert [each["id"] for each in simulated.call("ito", "GET", "workups?delivery=delivered")["items"]] == [
        workup["id"]
    ]
    assert not simulated.call("ito", "GET", "workups?delivery=failed&signed_by=ito")["items"]


def test_a_co_signature_updates_the_document_and_a_signed_amendment_supersedes_it(simulated, server):
    workup = signed(simulated)
    send(simulated)
    simulated.sign(workup, "roy")
    send(simulated)
    (document,) = server.documents()
    assert [each["display"] for each in document["author"]][:2] == ["ito", "roy"]

    assert amend(simulated, workup)["delivery"]["outdated"]
    send(simulated)
    assert server.documents() == [document]
    for text in ("Corrected again.", "And again."):
        simulated.sign(workup)
        send(simulated)
        amend(simulated, workup, text)
    assert server.statuses() == ["superseded", "superseded", "current"]
    assert fhir.text_of(server.documents()[0]) == fhir.text_of(document)
    assert len(fhir.resources(server.posts[-1], "DocumentReference")) == 2

    reject(simulated, workup)
    send(simulated)
    assert server.statuses() == ["superseded", "superseded", "entered-in-error"]
    assert "And again." not in "".join(map(fhir.text_of, server.documents()))


def test_what_was_signed_is_sent_though_it_has_been_amended_since(simulated, server):
    workup = signed(simulated)
    amend(simulated, workup)
    send(simulated)
    (document,) = server.documents()
    assert document["docStatus"] == "final" and "orrected" not in fhir.text_of(document)


def test_a_note_that_was_replaced_or_rejected_before_it_arrived_is_never_stored(simulated, server):
    replaced, rejected = signed(simulated), signed(simulated)
    server.script = [BUSY, BUSY]
    send(simulated)
    simulated.sign(amend(simulated, replaced))
    assert reject(simulated, rejected)["delivery"]["state"] == "not_sent"
    send(simulated, DAY_MS)
    (document,) = server.documents()
    assert "Corrected." in fhir.text_of(document)


def test_a_rejection_waits_for_the_post_in_flight_and_then_follows_it(simulated, server):
    workup, seen = signed(simulated), []

    def meanwhile():
        reject(simulated, workup)
        simulated.act("ito", "deliver", workup)
        seen.append(take(simulated))

    server.script = [meanwhile]
    send(simulated)
    assert seen == [[]] and server.statuses() == ["entered-in-error"]
    assert outcome(simulated, workup) == ("delivered", None)


def test_a_post_that_the_server_carries_out_late_does_not_undo_a_rejection_for_good(simulated, server):
    workup = signed(simulated)
    server.script = ["late"]
    send(simulated)
    reject(simulated, workup)
    send(simulated)
    assert server.statuses() == ["entered-in-error"]
    server.store.transact(server.posts[0])
    send(simulated, deliveries.UNANSWERED_WINDOW_MS)
    assert server.statuses() == ["entered-in-error"]
    send(simulated, DAY_MS)
    assert len(server.posts) == 3


def test_a_try_whose_process_died_is_made_again_and_its_late_answer_is_ignored(simulated, server):
    workup, (taken,) = signed(simulated), take(simulated)
    with simulated.db.write() as tx:
        abandoned = deliveries.begin_attempt(tx, taken)
        assert deliveries.begin_attempt(tx, taken) is None
    send(simulated, 2_000 * deliveries.ATTEMPT_TIMEOUT_SECONDS)
    with simulated.db.write() as tx:
        deliveries.finish_attempt(tx, abandoned, deliveries.DeliveryFailure("refused", is_final=True))
    assert outcome(simulated, workup) == ("delivered", None) and server.statuses() == ["current"]


def test_a_note_with_no_patient_is_not_sent(simulated, server):
    workup = signed(simulated, patient=None)
    simulated.act("ito", "deliver", workup)
    send(simulated)
    assert outcome(simulated, workup) == ("not_sent", "no_patient") and not server.posts


def test_nothing_is_sent_after_an_erasure_which_tells_of_a_delivered_copy(simulated, server):
    delivered = signed(simulated)
    send(simulated)
    waiting = signed(simulated)
    reject(simulated, delivered)
    remains = [simulated.call("ward", "DELETE", f"workups/{each['id']}")["remains"] for each in (delivered, waiting)]
    assert ["FHIR server" in "".join(each) for each in remains] == [True, False]
    send(simulated, DAY_MS)
    assert len(server.posts) == 1 and simulated.act("ito", "deliver", waiting)["code"] == "text_gone"
    assert outcome(simulated, waiting) == ("not_sent", "text_gone")
    assert "may still be current there" in simulated.read(delivered)["delivery"]["message"]


def test_the_servers_error_is_shown_but_kept_only_as_text_and_a_reviewer_can_retry(simulated, server):
    workup = signed(simulated)
    refusal = (422, {"resourceType": "OperationOutcome", "issue": [{"diagnostics": "No Xylander here."}]})
    server.script = [refusal]
    with structlog.testing.capture_logs() as logged:
        send(simulated)
    delivery = simulated.read(workup)["delivery"]
    assert [delivery[name] for name in ("state", "http_status", "detail")] == ["failed", 422, "No Xylander here."]
    assert "note_delivery_given_up" in str(logged) and "Xylander" not in str(logged)
    with simulated.db.read() as tx:
        assert "Xylander" not in str([tx.rows(f"SELECT * FROM {table}") for table in stored.tables(tx)])

    assert simulated.act("ward", "deliver", workup)["code"] == "forbidden"
    assert simulated.act("ito", "deliver", simulated.run(simulated.submit()))["code"] == "not_deliverable"
    assert simulated.act("ito", "deliver", workup)["delivery"]["detail"] is None
    send(simulated)
    assert outcome(simulated, workup) == ("delivered", None)


def test_an_error_that_arrives_after_an_erasure_is_not_stored(simulated, server):
    workup, (taken,) = signed(simulated), take(simulated)
    with simulated.db.write() as tx:
        this = deliveries.begin_attempt(tx, taken)
    simulated.call("ward", "DELETE", f"workups/{workup['id']}")
    with simulated.db.write() as tx:
        deliveries.finish_attempt(tx, this, deliveries.DeliveryFailure("server_error", 503, "No Xylander here."))
    assert not stored.locations_of(simulated.site, "Xylander") and not take(simulated)
    assert outcome(simulated, workup) == ("not_sent", "text_gone")


def test_only_a_transaction_response_counts_and_the_tries_come_to_an_end(simulated, server):
    workup = signed(simulated)
    partly = {
        "type": "transaction-response",
        "entry": [{"response": {"status": "201"}}, {"response": {"status": "403"}}],
    }
    codes = {"bad_response": (200, "A login page"), "unauthorized": (200, partly), "server_error": (500, [])}
    for code, answer in codes.items():
        server.script = [answer]
        send(simulated, DAY_MS)
        assert outcome(simulated, workup) == ("pending", code)
    server.script = [BUSY] * outbox.MAX_ATTEMPTS
    for _ in range(outbox.MAX_ATTEMPTS):
        send(simulated, DAY_MS)
    assert outcome(simulated, workup) == ("failed", "server_error") and len(server.posts) == outbox.MAX_ATTEMPTS


def test_after_a_restore_the_documents_that_the_backup_lacks_are_respected_and_replaced(simulated, server, tmp_path):
    amended, rejected = signed(simulated), signed(simulated)
    backup.write_and_log(simulated.db, file := tmp_path / "backup.zip")
    send(simulated)
    for workup in (amended, rejected):
        simulated.sign(amend(simulated, workup))
    send(simulated)
    reject(simulated, rejected)
    with simulated.db.write() as tx:
        tx.run("DELETE FROM wu_workers")
    restore.restore(simulated.db, simulated.site.broker, file)

    def statuses(workup):
        return [each["status"] for each in server.documents() if each["identifier"][0]["value"] == workup["id"]]

    send(simulated)
    assert outcome(simulated, amended) == ("failed", "conflict") and statuses(amended) == ["superseded", "current"]
    assert outcome(simulated, rejected) == ("delivered", None) and statuses(rejected) == [
        "superseded",
        "entered-in-error",
    ]
    simulated.sign(amend(simulated, amended, "Corrected after the restore."))
    send(simulated)
    assert statuses(amended) == ["superseded", "superseded", "current"]


@pytest.mark.parametrize("algorithm", ["RS384", "ES384"])
def test_smart_credentials(site, monkeypatch, server, tmp_path, algorithm):
    key = RSAKey.generate_key(2048) if algorithm == "RS384" else ECKey.generate_key("P-384", {"kid": "ours"})
    (file := tmp_path / "key").write_text(json.dumps(key.as_dict(True)) if key.kid else key.as_pem(True).decode())
    server.client_key = key
    simulated = playing(site, monkeypatch, server, fhir_client_id="workup", fhir_key_file=file)
    signed(simulated), signed(simulated)
    server.script = [None, (401, {})]
    send(simulated)
    send(simulated, 1100)
    assert server.authorizations == ["Bearer granted-1", "Bearer granted-1", "Bearer granted-2"]
    first, second = server.grants
    expected = {"alg": algorithm, "typ": "JWT", "kid": key.kid or key.thumbprint(), "grant_type": "client_credentials"}
    assert first.items() >= (expected | {"iss": "workup", "sub": "workup", "aud": f"{server.url}/token"}).items()
    assert first["jti"] != second["jti"] and 0 < first["exp"] - time.time() <= 300

    workup, server.script = signed(simulated), [(401, {})]
    server.on_grant = lambda: simulated.call("ward", "DELETE", f"workups/{workup['id']}")
    send(simulated)
    send(simulated, 1100)
    assert len(server.posts) == 4 and outcome(simulated, workup) == ("not_sent", "text_gone")


def test_a_mistake_in_the_settings_is_named(tmp_path):
    (public := tmp_path / "public.pem").write_bytes(ECKey.generate_key("P-384").as_pem(private=False))
    for settings, message in [
        ({"fhir_url": "ehr.example.org"}, "base address"),
        ({"fhir_url": "https://me:secret@ehr.example.org"}, "base address"),
        ({"fhir_token": "Bearer secret"}, "the token alone"),
        ({"fhir_client_id": "workup"}, "go together"),
        ({"fhir_client_id": "workup", "fhir_key_file": public, "fhir_token": "secret"}, "both set"),
        ({"fhir_client_id": "workup", "fhir_key_file": public}, "must be a private key"),
    ]:
        with pytest.raises(SetupError, match=message) as raised:
            FhirClient(Settings(**{"fhir_url": "https://ehr.example.org"} | settings))
        assert "secret" not in str(raised.value)
