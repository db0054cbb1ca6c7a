// The sentences in which a quote's words occur, shown beside the quote, since the case may be screens away.

import { fill, h } from "../core/dom.js";
import { count, number } from "../core/format.js";
import { speakerOf } from "../core/interview.js";
import { excerpts, placesOf } from "../output/quotes.js";

const MOST_SHOWN = 20;

/** `sources` are those that the job could quote, from its input. `turns` are the case's, if they are known. */
export function excerptsOf(quote, sources, turns) {
  const places = placesOf(quote);
  const inSource = ({ name, turn = null, text }) => {
    const own = places.filter((place) => place.source === name && place.turn === turn);
    const speaker = turn !== null && (turns?.[turn]?.role ? speakerOf(turns[turn]) : `Turn ${turn + 1}`);
    const label = name.startsWith("inputs.") ? "Extra input" : speaker;
    return own.length ? excerpts(text, own).map((each) => h("p", { dir: "auto" }, label && h("b", label, ": "), each)) : [];
  };
  const all = sources.flatMap(inSource);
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
