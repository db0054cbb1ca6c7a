// Shows the sentences that contain a quote next to the quote, because the case may be far off screen.

import { h, setChildren } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";
import { speakerLabel } from "../core/transcript-format.js";
import { originLabel, SPEAKERS } from "../output/quote-attribution.js";
import { occurrencesOf, sentenceExcerpts } from "../output/quotes.js";
import { pageAt } from "./letter-text.js";

const MAX_EXCERPTS = 20;

/** The job's `request` holds the texts that it could quote. `turns` are the case's messages, if they are known. */
export function quoteExcerpts(quote, request, turns) {
  const places = occurrencesOf(quote);
  const line = (label, words, answer) =>
    h(
      "p",
      { dir: "auto" },
      label && h("b", label, ": "),
      words,
      answer && [h("br"), h("b", "Patient's answer: "), h("span.answer-to-quote", answer)],
    );
  const inSource = ({ name, turn = null, text, speaker, answer }) => {
    // A case that was plain text for this job is the first turn of a later interview.
    const own = places.filter((place) => place.source === name && (place.turn ?? 0) === (turn ?? 0));
    const message = turns?.[turn];
    const known = turn !== null && (message?.role ? speakerLabel(message) : (SPEAKERS[speaker] ?? `Turn ${turn + 1}`));
    const label = name.startsWith("inputs.") ? "Extra input" : known;
    return own.length ? sentenceExcerpts(text, own).map((each) => line(label, each, answer)) : [];
  };
  const inLetter = (letter) => {
    const own = places.filter(({ attachment }) => attachment === letter.attachment);
    return [...Map.groupBy(own, ({ start }) => pageAt(letter, start))].flatMap(([page, some]) =>
      sentenceExcerpts(letter.text, some).map((each) => line(originLabel({ ...letter, page }), each)),
    );
  };
  const all = [...(request?.sources ?? []).flatMap(inSource), ...(request?.letters ?? []).flatMap(inLetter)];
  const total = places.length + (quote.places_omitted ?? 0);
  return [
    total > 1 && h("p.hint", `These words occur ${formatNumber(total)} times. The quote does not say which is meant.`),
    all.slice(0, MAX_EXCERPTS),
    all.length > MAX_EXCERPTS &&
      h("p.hint", `The case shows ${formatCount(all.length - MAX_EXCERPTS, "more sentence")}.`),
  ];
}

/** A popup under the focused quote in `body`. `contentOf` returns its content for the quote's JSON Pointer. */
export function excerptPopup(body, contentOf) {
  const element = h("div.document.excerpts.popup", { role: "status" });
  const close = () => setChildren(element);
  body.addEventListener("focusin", ({ target }) => {
    if (target.dataset.quote === undefined) return;
    setChildren(element, contentOf(target.dataset.quote));
    const [quote, card] = [target, element.parentElement].map((each) => each.getBoundingClientRect());
    element.style.top = `${quote.bottom - card.top}px`;
    element.scrollIntoView({ block: "nearest" });
  });
  // A short quote is hard to hit with a finger, so its whole line counts.
  body.addEventListener("click", ({ target }) => {
    const quote = target.closest("[data-quote]") ?? target.closest("p")?.querySelector("[data-quote]");
    if (getSelection().isCollapsed) quote?.focus();
  });
  body.addEventListener("focusout", close);
  body.addEventListener("keydown", ({ key }) => key === "Escape" && close());
  // Pressing the popup's scroll bar must not take the focus from the quote.
  element.addEventListener("mousedown", (event) => event.preventDefault());
  element.addEventListener("click", () => document.activeElement.blur());
  return { element, close };
}
