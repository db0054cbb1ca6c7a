// Attached letters, as the text that the model read.

import { h } from "../core/dom.js";
import { fileOf } from "../output/origin.js";
import { lit } from "../output/quotes.js";

/** `places` are lit. They count code points in the letter's whole text, and one may run on to the next page. */
export function letterText({ text, pages = [], notes = [], ...letter }, places) {
  const points = [...text];
  const page = ({ page: number, start: from }, place, all) => {
    const to = all[place + 1]?.start ?? points.length;
    const own = places
      .filter(({ attachment, start, end }) => attachment === letter.attachment && start < to && end > from)
      .map(({ start, end }) => ({ start: Math.max(start, from) - from, end: Math.min(end, to) - from }));
    const words = points.slice(from, to).join("");
    return words.trim() && [number && h("h4", `Page ${number}`), h("p", { dir: "auto" }, lit(words, own))];
  };
  return h(
    "div.extra.letter",
    h("h3", "Text of ", h("bdi", fileOf(letter))),
    h("div.document", (pages.length ? pages : [{ start: 0 }]).map(page)),
    notes.map((each) => h("p.note.warn", each)),
  );
}

/** The page on which this place of the letter begins, if it has pages. */
export const pageAt = ({ pages = [] }, start) => pages.findLast((each) => each.start <= start)?.page;
