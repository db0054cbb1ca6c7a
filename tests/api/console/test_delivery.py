"""From a case with a patient to its note on a FHIR server, with the API's own outbox sender."""

from playwright.sync_api import expect

from tests.api.console.steps import press, return_to_tab, shown_workup
from tests.support.fhir import FhirServer
from tests.support.simulated import SimulatedSite, parse_stage_file

STAGES = 'chain = ["hpi"]\nstages.hpi.review = "always"'
NAME = "Zofia <b>Nowak</b>"


def test_a_patient_is_entered_shown_printed_and_delivered_after_a_refusal(site, monkeypatch, visit):
    with FhirServer() as server:
        simulated = SimulatedSite(site.prepare(), monkeypatch).install(first=parse_stage_file(STAGES))
        simulated.db.clock = None
        site.start_api(WORKUP_FHIR_URL=server.url)
        page = visit(site)
        page.get_by_label("Case", exact=True).fill("A cough.")
        page.get_by_text("Patient details").click()
        page.get_by_label("Record number").fill("4471")
        page.get_by_label("Full name").fill(NAME)
        press(page, "Run work-up")
        expect(page.locator("main")).to_contain_text(f"Patient: {NAME}, 4471")

        workup = simulated.run(shown_workup(site, page))
        server.script = [(400, {"issue": [{"diagnostics": f"No patient {NAME}."}]})]
        site.http.post(f"/v1/workups/{workup['id']}/sign", json={"seen": simulated.seen(workup)}).raise_for_status()
        return_to_tab(page)
        expect(page.locator(".note.bad")).to_contain_text(f"It answered 400.No patient {NAME}.")
        press(page, "Deliver again")
        expect(page.locator("main")).to_contain_text("Delivered. The FHIR server has the signed note.")
        assert server.statuses() == ["current"] and "Nowak" not in site.logs()

        page.get_by_role("button", name="Note to print").press("Enter")
        expect(page.locator(".sheet")).to_contain_text(f"Patient: {NAME}, 4471")

        visit(site, f"/#/?from={workup['id']}")
        expect(page.get_by_label("Full name")).to_have_value(NAME)
        page.get_by_label("Case", exact=True).fill("Someone else's rash.")
        expect(page.get_by_label("Record number")).to_have_value("")
