// Lights a quote at each place where its words occur, within their sentence.

import { h } from "../core/dom.js";

export const SENTENCES = new Intl.Segmenter(undefined, { granularity: "sentence" });
// A wrapped line or a list's number must not part a finding from its "no". Each is read as so many spaces.
const NO_ENDS = /(?<![\r\n])\r?\n(?![\r\n])(?:[ \t]*\d+[.)])?/g;
const LEAD_IN = 60;
const EXCERPT_REACH = 240;

/** A result that an earlier version stored has only the first. */
export const placesOf = (quote) => (quote ? (quote.places ?? [quote]) : []);

/** `{from, to, marks}` for each sentence with one of these places. Offsets come in code points, and leave as indexes. */
function passages(text, places) {
  const indexes = [0];
  for (const point of text) indexes.push(indexes.at(-1) + point.length);
  const sentences = SENTENCES.segment(text.replace(NO_ENDS, (gap) => " ".repeat(gap.length)));
  const found = [];
  for (const place of places.toSorted((a, b) => a.start - b.start)) {
    const [start, end] = [indexes[place.start], indexes[place.end]];
    if (!(start < end)) continue;
    if (!(start < found.at(-1)?.to)) {
      const { index, segment } = sentences.containing(start);
      const from = Math.min(start, index + segment.length - segment.trimStart().length);
      found.push({ from, to: from, marks: [] });
    }
    const passage = found.at(-1);
    if (end > passage.to) {
      const { index, segment } = sentences.containing(end - 1);
      passage.to = Math.max(end, index + segment.trimEnd().length);
    }
    // As in "no no no", places can overlap.
    if (start < passage.marks.at(-1)?.end) passage.marks.at(-1).end = end;
    else passage.marks.push({ start, end });
  }
  return found;
}

function marked(text, { from, to, marks }) {
  const each = ({ start, end }, place) => [
    text.slice(marks[place - 1]?.end ?? from, start),
    h("mark.quote", text.slice(start, end)),
  ];
  return h("span.sentence", marks.map(each), text.slice(marks.at(-1).end, to));
}

/** The text without its outer space, with these places in it lit. */
export function lit(text, places = []) {
  const found = places.length ? passages(text, places) : [];
  if (!found.length) return text.trim();
  const each = (passage, place) => [
    place ? text.slice(found[place - 1].to, passage.from) : text.slice(0, passage.from).trimStart(),
    marked(text, passage),
  ];
  return [found.map(each), text.slice(found.at(-1).to).trimEnd()];
}

/** Each sentence alone. Some words before it come too, since what looks like its start may follow an abbreviation. */
export function excerpts(text, places) {
  const excerpt = ({ from, to, marks }) => {
    const [start, end] = [Math.max(from, marks[0].start - EXCERPT_REACH), Math.min(to, marks.at(-1).end + EXCERPT_REACH)];
    const before = text.slice(Math.max(0, start - LEAD_IN), start);
    const lead = start > LEAD_IN ? `…${before.replace(/^\S*\s/, "")}` : before.trimStart();
    return [h("span.muted", lead), marked(text, { from: start, to: end, marks }), end < to && "…"];
  };
  return passages(text, places).map(excerpt);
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
