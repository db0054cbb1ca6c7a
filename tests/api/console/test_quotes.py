"""A quoted finding highlights its words in the case, and a low-confidence value says so."""

from playwright.sync_api import expect

from tests.api.console.steps import press, return_to_tab
from workup import Client, JobRequest

SAID = {"type": "string", "x-quote": "words", "minLength": 13, "maxLength": 13}
FINDING = {
    "type": "object",
    "properties": {"sign": {"enum": list("abcdefgh")}, "said": SAID},
    "required": ["sign", "said"],
}
SCHEMA = {"type": "array", "items": FINDING | {"additionalProperties": False}, "minItems": 1, "maxItems": 1}


def test_pointing_at_a_finding_or_tabbing_to_it_highlights_its_words(live, visit):
    # Only one run of words has 13 characters, since each of the others is longer.
    sentence = "Unquestionably breathlessness photophobia<b uncharacteristically."
    before, after = "  🤒Overwhelmingly.\n" + "Notwithstanding.\n" * 60, " Straightforwardly."
    turns = [{"role": "assistant", "content": "Any?"}, {"role": "user", "content": before + sentence + after}]
    with Client(live.url) as client:
        asked = JobRequest(stage="base", messages=turns, schema=SCHEMA, confidence=True, on_cut="report")
        job = client.wait(client.submit(asked))
    (quote,) = job.result.quotes
    assert (quote.source, quote.turn, job.result.json[0]["said"]) == ("messages", 1, "photophobia<b")

    page = visit(live, f"/#/jobs/{job.id}")
    case, said = page.locator(".case"), page.locator(".stage q")
    expect(page.locator(".stage dd").first).to_contain_text(
        f"Low confidence, {int(job.result.confidence['/0/sign'] * 100)}%"
    )
    for point, leave in (page.locator(".stage dt").first.hover, page.locator("h1").hover), (said.focus, said.blur):
        point()
        expect(case.locator("mark")).to_have_text("photophobia<b")
        expect(case.locator(".sentence")).to_have_text(sentence)
        assert case.evaluate("(box) => box.scrollTop") > 0
        leave()
        expect(case.locator("mark")).to_have_count(0)


def test_every_occurrence_of_a_quote_is_highlighted_and_on_a_phone_its_sentences_are_beside_it(live, visit):
    denied, now = (
        "Contraindicating\nphotophobia<b uncharacteristically.",
        "Unquestionably photophobia<b uncharacteristically.",
    )
    text = f"{denied} " + "Notwithstanding. " * 60 + now
    job = live.job(stage="base", prompt=text, schema=SCHEMA, on_cut="report")
    assert job["result"]["json"][0]["said"] == "photophobia<b"
    page = visit(live, f"/#/jobs/{job['id']}")
    page.set_viewport_size({"width": 360, "height": 500})
    press(page, "Input")
    expect(page.locator(".stage")).to_contain_text("Notwithstanding")
    press(page, "Note")
    page.locator(".stage q").click()
    assert page.locator(".case .sentence").all_text_contents() == [denied, now]
    beside = page.locator(".stage .excerpts")
    assert beside.locator(".sentence").all_text_contents() == [denied, now]
    expect(beside).to_be_in_viewport(ratio=1)
    live.http.delete(f"/v1/jobs/{job['id']}")
    return_to_tab(page)
    expect(page.locator("main")).not_to_contain_text("photophobia")
