// Attached letters, as the text that the model read.

import { h } from "../core/dom.js";
import { fileLabel } from "../output/quote-attribution.js";
import { highlightText } from "../output/quotes.js";

/** Highlights `places`. Their offsets are code points in the whole letter, and one may span two pages. */
export function letterText({ text, pages = [], notes = [], ...letter }, places) {
  const points = [...text];
  const page = ({ page: number, start: from }, place, all) => {
    const to = all[place + 1]?.start ?? points.length;
    const own = places
      .filter(({ attachment, start, end }) => attachment === letter.attachment && start < to && end > from)
      .map(({ start, end }) => ({ start: Math.max(start, from) - from, end: Math.min(end, to) - from }));
    const words = points.slice(from, to).join("");
    return words.trim() && [number && h("h4", `Page ${number}`), h("p", { dir: "auto" }, highlightText(words, own))];
  };
  return h(
    "div.extra.letter",
    h("h3", "Text of ", h("bdi", fileLabel(letter))),
    h("div.document", (pages.length ? pages : [{ start: 0 }]).map(page)),
    notes.map((each) => h("p.note.warn", each)),
  );
}

/** The number of the page that contains this offset, if the letter has pages. */
export const pageAt = ({ pages = [] }, start) => pages.findLast((each) => each.start <= start)?.page;
