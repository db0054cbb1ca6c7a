"""A quoted finding lights its words in the case, and a doubtful value says so."""

from playwright.sync_api import expect

from workup import Client, JobRequest

SAID = {"type": "string", "x-quote": "words", "minLength": 13, "maxLength": 13}
FINDING = {
    "type": "object",
    "properties": {"sign": {"enum": list("abcdefgh")}, "said": SAID},
    "required": ["sign", "said"],
}
SCHEMA = {"type": "array", "items": FINDING | {"additionalProperties": False}, "minItems": 1, "maxItems": 1}


def test_pointing_at_a_finding_or_tabbing_to_it_lights_its_words(live, visit):
    # Only one run of words has 13 characters, since each of the others is longer.
    sentence = "Unquestionably breathlessness photophobia<b uncharacteristically."
    before, after = "  🤒Overwhelmingly.\n" + "Notwithstanding.\n" * 60, " Straightforwardly."
    turns = [{"role": "assistant", "content": "Any?"}, {"role": "user", "content": before + sentence + after}]
    with Client(live.url) as client:
        job = client.wait(client.submit(JobRequest(stage="base", messages=turns, schema=SCHEMA, confidence=True)))
    (quote,) = job.result.quotes
    assert (quote.source, quote.turn, job.result.json[0]["said"]) == ("messages", 1, "photophobia<b")

    page = visit(live, f"/#/jobs/{job.id}")
    case, said = page.locator(".case"), page.locator(".stage q")
    expect(page.locator(".stage dd").first).to_contain_text(f"Doubtful, {int(job.result.confidence['/0/sign'] * 100)}%")
    for point, leave in (page.locator(".stage dt").first.hover, page.locator("h1").hover), (said.focus, said.blur):
        point()
        expect(case.locator("mark")).to_have_text("photophobia<b")
        expect(case.locator(".sentence")).to_have_text(sentence)
        assert case.evaluate("(box) => box.scrollTop") > 0
        leave()
        expect(case.locator("mark")).to_have_count(0)
