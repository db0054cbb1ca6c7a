// The sentences in which a quote's words occur, shown beside the quote, since the case may be screens away.

import { fill, h } from "../core/dom.js";
import { count, number } from "../core/format.js";
import { speakerOf } from "../core/interview.js";
import { originOf, SPEAKERS } from "../output/origin.js";
import { excerpts, placesOf } from "../output/quotes.js";
import { pageAt } from "./letters.js";

const MOST_SHOWN = 20;

/** The job's `request` has the texts that it could quote. `turns` are the case's, if they are known. */
export function excerptsOf(quote, request, turns) {
  const places = placesOf(quote);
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
    const known = turn !== null && (message?.role ? speakerOf(message) : (SPEAKERS[speaker] ?? `Turn ${turn + 1}`));
    const label = name.startsWith("inputs.") ? "Extra input" : known;
    return own.length ? excerpts(text, own).map((each) => line(label, each, answer)) : [];
  };
  const inLetter = (letter) => {
    const own = places.filter(({ attachment }) => attachment === letter.attachment);
    return [...Map.groupBy(own, ({ start }) => pageAt(letter, start))].flatMap(([page, some]) =>
      excerpts(letter.text, some).map((each) => line(originOf({ ...letter, page }), each)),
    );
  };
  const all = [...(request?.sources ?? []).flatMap(inSource), ...(request?.letters ?? []).flatMap(inLetter)];
  const total = places.length + (quote.places_omitted ?? 0);
  return [
    total > 1 && h("p.hint", `These words occur ${number(total)} times. The quote does not say which is meant.`),
    all.slice(0, MOST_SHOWN),
    all.length > MOST_SHOWN && h("p.hint", `The case shows ${count(all.length - MOST_SHOWN, "more sentence")}.`),
  ];
}

/** Opens under the quote in `body` that is tapped or tabbed to, with what `contentOf` gives for its JSON Pointer. */
export function excerptPopup(body, contentOf) {
  const element = h("div.document.excerpts.popup", { role: "status" });
  const close = () => fill(element);
  body.addEventListener("focusin", ({ target }) => {
    if (target.dataset.quote === undefined) return;
    fill(element, contentOf(target.dataset.quote));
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
  // Its scroll bar must not take the focus from the quote.
  element.addEventListener("mousedown", (event) => event.preventDefault());
  element.addEventListener("click", () => document.activeElement.blur());
  return { element, close };
}
