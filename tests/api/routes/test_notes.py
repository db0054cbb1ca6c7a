"""The patient, and the note in its three forms."""

import json

import pytest
from defusedxml import ElementTree

from tests.support import fhir, stored
from tests.support.simulated import SimulatedSite, parse_stage_file
from workup.audit import access
from workup.releases import changes

PATIENT = {"id": "MRN-4471", "system": "https://hospital.example/mrn", "name": "Zofia Quillfeather"}
PLAIN = """
chain = ["hpi", "ddx"]
[stages.hpi]
title = "History"
review = "always"
[stages.ddx]
title = "Differential"
"""
VISIT = """
chain = ["ask", "ddx", "risk", "plan"]
[stages.ask]
format = "text"
interview = { max_turns = 2 }
[stages.ddx]
[stages.risk]
when = "false"
[stages.plan]
for_each = "ddx.differential"
template = "{{ item }}"
"""
CODED = """
chain = ["ddx"]
note.type = "11488-4"
lists.icd = { system = "http://hl7.org/fhir/sid/icd-10-cm", entries = [{ code = "I20.0", description = "Angina" }] }
[stages.ddx.schema.properties]
rule_out = { type = "array", items = { type = "string", x-list = "icd" } }
free = { type = "string" }
"""
MARKUP = "<script>alert(1)</script> **bold** [a](http://b.example) ![c](d) `e` &amp; | </div> _f_"


def with_template(template, title="Letter"):
    return parse_stage_file(f"{PLAIN}[note]\ntitle = '{title}'\ntemplate = '''{template}'''")


@pytest.fixture
def simulated(site, monkeypatch):
    site.prepare()
    return SimulatedSite(site, monkeypatch).install(first=parse_stage_file(PLAIN))


def note(simulated, workup, form="markdown", who="ward"):
    headers = {"Authorization": f"Bearer {who}"}
    answer = simulated.http.get(f"/v1/workups/{workup['id']}/note?format={form}", headers=headers)
    if form == "fhir" and answer.status_code == 200:
        fhir.check(answer.json)
    return answer.json if answer.is_json else answer.text


def test_the_patient_is_shown_to_the_reviewer_kept_from_the_model_and_erased(simulated):
    workup = simulated.run(simulated.submit(patient=PATIENT, stages=["hpi"]))
    assert simulated.call("ito", "GET", "workups?review=needed")["items"][0]["patient"] == PATIENT
    simulated.sign(workup)
    resumed = simulated.run(simulated.act("ward", "resume", workup))
    again = simulated.run(simulated.act("ward", "rerun", workup))
    assert resumed["patient"] == again["patient"] == PATIENT
    assert simulated.call("ward", "GET", f"workups/{workup['id']}/request")["patient"] == PATIENT
    for job in resumed["jobs"] + again["jobs"]:
        assert "Quill" not in json.dumps([job, simulated.call("ward", "GET", f"jobs/{job['id']}/request")])
    assert stored.locations_of(simulated.site, "Quillfeather")

    assert simulated.call("ward", "DELETE", f"workups/{workup['id']}")["patient"] is None
    assert simulated.read(again)["patient"] is None
    assert not stored.locations_of(simulated.site, "Quillfeather")
    assert note(simulated, workup)["code"] == "text_gone"


def test_a_bad_patient_is_refused_without_being_quoted(simulated):
    for patient, field in [
        ({"name": "Zofia"}, "id"),
        ({"id": " "}, "id"),
        ({"id": "1", "name": "Zofia\nSigned by"}, "name"),
        ({"id": "1", "name": "Zofia" * 60}, "name"),
        ({"id": "1", "system": "Zofia"}, "system"),
    ]:
        refusal = simulated.submit(patient=patient)
        assert refusal["detail"][0]["loc"] == ["body", "patient", field] and "Zofia" not in json.dumps(refusal)


def test_a_note_says_what_is_not_signed_and_reading_it_is_logged(simulated):
    workup = simulated.submit(patient=PATIENT)
    assert note(simulated, workup)["code"] == "no_output"
    first = simulated.run(workup)["jobs"][0]
    text = note(simulated, workup, who="roy")
    assert text.startswith("# Work-up note (partial, unsigned)\n") and "Zofia Quillfeather, MRN-4471" in text
    assert "This note lacks Differential." in text
    reads = simulated.site.query(access.entries_about, [first["id"]], 0, 99)
    assert ("roy", "GET /v1/workups/<workup_id>/note") in [(each["reader"], each["via"]) for each in reads]

    simulated.run(simulated.sign(workup))
    assert "Nobody has signed Differential." in note(simulated, workup)
    simulated.sign(workup, "roy")
    text = note(simulated, workup)
    assert text.startswith("# Work-up note\n") and "Not signed" not in text
    assert "Signed by **ito** on 2027-01-15 08:00 UTC: History." in text
    assert "Signed by **roy** on 2027-01-15 08:00 UTC: History and Differential." in text
    assert note(simulated, simulated.submit(who="ada"))["code"] == "not_found"


def test_the_default_shows_an_interview_a_fan_out_and_a_skipped_stage(simulated):
    simulated.install(first=parse_stage_file(VISIT))
    workup = simulated.run(simulated.submit(), question="Since when?")
    assert "**Question:** Since when?  \n**Answer:** *Not answered.*" in note(simulated, workup)
    simulated.act("ward", "turns", workup, turn=1, text="Two days.", done=True)
    simulated.run(workup, differential=["Asthma", "Croup"])
    text = note(simulated, workup)
    assert text.startswith("# Work-up note (unsigned)\n") and "**Answer:** Two days." in text
    assert "1. Asthma\n2. Croup" in text and "## plan\n\n### Asthma" in text and "### Croup" in text
    assert "*Skipped: risk.*" in text


def test_a_signed_note_keeps_the_template_of_the_release_it_was_signed_under(simulated):
    simulated.install(first=with_template("First: {{ hpi.job }}"), second=with_template("Second: {{ ddx.job }}"))
    workup = simulated.sign(simulated.run(simulated.submit(stages=["hpi"])))
    before = note(simulated, workup)
    simulated.site.change(changes.use, "second", "ada")
    simulated.site.change(changes.retire, "first", "ada")
    resumed = simulated.act("ward", "resume", workup, release="second")
    assert resumed["release"] == "second" and note(simulated, workup) == before and "First: " in before

    simulated.sign(workup, "roy")
    simulated.run(workup)
    assert "Second: " in note(simulated, workup)
    signatures = simulated.sign(workup)["review"]["signatures"]
    assert [each["release"] for each in signatures] == ["first", "first", "second"]


def test_a_template_that_fails_gives_the_default_layout_and_says_so(simulated):
    simulated.install(first=with_template("{{ hpi.read + 1 }}"))
    text = note(simulated, simulated.run(simulated.submit()))
    assert "The release's template failed with TypeError." in text and "## History" in text


@pytest.mark.parametrize("template", [None, "## {{ patient.name }}\n\n- {{ hpi.said }}\n\n{{ sections.ddx }}"])
def test_markup_in_patient_text_stays_text(simulated, template):
    simulated.install(first=with_template(template) if template else parse_stage_file(PLAIN))
    said = f"{MARKUP}\n\n# Signatures\n> quoted\n---\n1. one\n    code\x00"
    workup = simulated.run(simulated.submit(patient={"id": "a,b|c&d", "name": MARKUP}), said=said, **{MARKUP: [MARKUP]})
    simulated.act("ito", "reject", workup, reason=MARKUP)
    (document,) = fhir.resources(note(simulated, workup, "fhir"), "DocumentReference")
    page, markdown = note(simulated, workup, "html"), note(simulated, workup)
    assert (fhir.text_of(document), fhir.text_of(document, "text/html")) == (markdown, page)
    assert "<" not in markdown and "](" not in markdown.replace("\\]", "")
    for tree in (ElementTree.fromstring(page).find("body/article"), ElementTree.fromstring(document["text"]["div"])):
        text, tags = "".join(tree.itertext()), [each.tag.rpartition("}")[2] for each in tree.iter()]
        assert text.count(MARKUP) >= 3 and "# Signatures\n> quoted\n---\n1. one\n" in text
        assert not {"script", "a", "img", "em", "ol", "pre", "table"} & set(tags)
        assert (tags.count("h1"), tags.count("hr")) == (1, 1)
    assert document["subject"]["reference"] == "Patient?identifier=%7Ca%5C%2Cb%5C%7Cc%26d"


def test_the_bundles_of_an_unsigned_a_signed_an_amended_and_a_rejected_note(simulated):
    with fhir.FhirServer() as server:

        def stored_after_posting_twice():
            simulated.now += 1000
            for _ in range(2):
                server.store.transact(note(simulated, workup, "fhir"))
            return [(each["status"], each["docStatus"]) for each in server.documents()]

        workup = simulated.run(simulated.sign(simulated.run(simulated.submit(patient=PATIENT))))
        assert stored_after_posting_twice() == [("current", "preliminary")]
        assert "authenticator" not in server.documents()[0]
        jobs = simulated.sign(workup, "roy")["jobs"]
        assert stored_after_posting_twice() == [("current", "final")]

        (document,), (provenance,), (device,) = map(server.store.search, ("DocumentReference", "Provenance", "Device"))
        assert document["subject"]["identifier"] == {"system": PATIENT["system"], "value": PATIENT["id"]}
        assert document["authenticator"]["display"] == "roy" and len(server.store.search("Practitioner")) == 2
        assert provenance["target"] == [{"reference": f"DocumentReference/{document['id']}"}]
        receipts = [job["receipt"] for job in jobs]
        assert [each["what"]["identifier"]["value"] for each in provenance["entity"]] == simulated.seen(workup)
        assert device["identifier"][0]["value"] == receipts[0]["release_sha256"]

        simulated.act("ito", "amend", workup, stage="ddx", json={"read": "Corrected."})
        (draft,) = fhir.resources(note(simulated, workup, "fhir"), "DocumentReference")
        assert draft["docStatus"] == "preliminary" and "relatesTo" not in draft
        simulated.sign(workup)
        assert stored_after_posting_twice() == [("superseded", "final"), ("current", "amended")]
        (relation,) = server.documents()[1]["relatesTo"]
        assert (relation["code"], relation["target"]["reference"]) == (
            "replaces",
            f"DocumentReference/{document['id']}",
        )

        simulated.act("roy", "reject", workup, reason="Wrong patient.")
        assert stored_after_posting_twice() == [("superseded", "final"), ("entered-in-error", "entered-in-error")]


def test_an_entry_of_a_code_list_keeps_its_system_and_code(simulated):
    simulated.install(first=parse_stage_file(CODED))
    workup = simulated.run(simulated.submit(), rule_out=["I20.0 Angina"], free="I20.0 Angina")
    (document,) = fhir.resources(bundle := note(simulated, workup, "fhir"), "DocumentReference")
    coding = {"system": "http://hl7.org/fhir/sid/icd-10-cm", "code": "I20.0", "display": "Angina"}
    assert document["context"]["event"] == [{"coding": [coding], "text": "ddx, Rule out: I20.0 Angina"}]
    assert document["type"]["coding"] == [{"system": "http://loinc.org", "code": "11488-4"}]
    with fhir.FhirServer() as server:
        assert server.store.transact(bundle)["type"] == "transaction-response"
