"""Filtering the console's list of work-ups."""

from datetime import timedelta

from playwright.sync_api import expect

from tests.support.clinic import submit_and_wait


def test_the_list_is_filtered_by_status_signer_and_day(clinic, open_as):
    waiting, signed = (submit_and_wait(clinic, group="filtered", stages=["hpi"]) for _ in range(2))
    clinic.ito.sign(signed)
    page = open_as("ward", "/workups?group=filtered")
    ids, today = page.locator("tbody a"), signed.created_at.astimezone().date()
    page.get_by_label("Status").select_option("Needs review")
    expect(ids).to_have_text([waiting.id[:8]])
    page.get_by_label("Status").select_option("Any")
    page.get_by_text("More filters").click()
    page.get_by_label("Review", exact=True).select_option("Signed")
    expect(ids).to_have_text([signed.id[:8]])
    for label, misses, matches in [
        ("Signed by", "roy", "ito"),
        ("Submitted from", today + timedelta(1), today),
        ("Submitted until", today - timedelta(1), today),
    ]:
        for value, count in (misses, 0), (matches, 1):
            page.get_by_label(label).fill(str(value))
            page.get_by_label(label).blur()
            expect(ids).to_have_count(count)
    page.reload()
    expect(page.get_by_label("Submitted until")).to_have_value(str(today))
    expect(ids).to_have_text([signed.id[:8]])
