// Lights a quote in the text that it came from, within its sentence.

import { h } from "../core/dom.js";

export const SENTENCES = new Intl.Segmenter(undefined, { granularity: "sentence" });

/** The text without its outer space. A quote's offsets count code points of the text as it was sent. */
export function lit(text, quote) {
  if (!quote) return text.trim();
  const points = [...text];
  const [start, end] = [quote.start, quote.end].map((place) => points.slice(0, place).join("").length);
  const sentences = SENTENCES.segment(text);
  const [first, last] = [sentences.containing(start), sentences.containing(end - 1)];
  if (!first || !last) return text.trim();
  const from = Math.max(first.index, text.length - text.trimStart().length);
  const to = Math.max(end, last.index + last.segment.trimEnd().length);
  const words = h("mark.quote", text.slice(start, end));
  return [
    text.slice(0, from).trimStart(),
    h("span.sentence", text.slice(from, start), words, text.slice(end, to)),
    text.slice(to).trimEnd(),
  ];
}

/** Scrolls the box alone, never the page, and only if the element or range is not wholly within it. */
export function reveal(box, target) {
  const [frame, at] = [box, target].map((each) => each.getBoundingClientRect());
  if (at.top < frame.top || at.bottom > frame.bottom) box.scrollTop += at.top - frame.top - frame.height / 3;
}

/** Calls `light` with the pointer of the quote that the mouse or the focus is on, or with nothing. */
export function watchQuotes(element, light) {
  const pointerOf = (target) => {
    const own = target?.closest("[data-quote]") ?? target?.closest("li")?.querySelector("[data-quote]");
    return own && element.contains(own) ? own.dataset.quote : undefined;
  };
  const point = (target) => light(pointerOf(target) ?? pointerOf(document.activeElement));
  element.addEventListener("mouseover", (event) => point(event.target));
  element.addEventListener("mouseleave", () => point());
  element.addEventListener("focusin", (event) => point(event.target));
  element.addEventListener("focusout", () => light());
}
