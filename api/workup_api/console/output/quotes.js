// Highlights every occurrence of a quote, with the sentence around it.

import { h } from "../core/dom.js";

export const SENTENCE_SEGMENTER = new Intl.Segmenter(undefined, { granularity: "sentence" });
// A wrapped line or a list number must not separate a finding from its negation, so these are read as spaces.
const SOFT_LINE_BREAKS = /(?<![\r\n])\r?\n(?![\r\n])(?:[ \t]*\d+[.)])?/g;
const LEAD_IN_LENGTH = 60;
const EXCERPT_CONTEXT_LENGTH = 240;

/** A result stored by an earlier version of Workup has no `places`, only the first occurrence. */
export const occurrencesOf = (quote) => (quote ? (quote.places ?? [quote]) : []);

/** `{from, to, marks}` for each sentence with an occurrence. It converts code point offsets to string indexes. */
function sentencesAround(text, places) {
  const indexes = [0];
  for (const point of text) indexes.push(indexes.at(-1) + point.length);
  const sentences = SENTENCE_SEGMENTER.segment(text.replace(SOFT_LINE_BREAKS, (gap) => " ".repeat(gap.length)));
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
    // Occurrences can overlap, as "no no" does in "no no no".
    if (start < passage.marks.at(-1)?.end) passage.marks.at(-1).end = end;
    else passage.marks.push({ start, end });
  }
  return found;
}

function renderSentence(text, { from, to, marks }) {
  const each = ({ start, end }, place) => [
    text.slice(marks[place - 1]?.end ?? from, start),
    h("mark.quote", text.slice(start, end)),
  ];
  return h("span.sentence", marks.map(each), text.slice(marks.at(-1).end, to));
}

/** The trimmed text, with these occurrences highlighted. */
export function highlightText(text, places = []) {
  const found = places.length ? sentencesAround(text, places) : [];
  if (!found.length) return text.trim();
  const each = (passage, place) => [
    place ? text.slice(found[place - 1].to, passage.from) : text.slice(0, passage.from).trimStart(),
    renderSentence(text, passage),
  ];
  return [found.map(each), text.slice(found.at(-1).to).trimEnd()];
}

/** One excerpt for each sentence. It starts a few words early, because an abbreviation can look like a sentence end. */
export function sentenceExcerpts(text, places) {
  const excerpt = ({ from, to, marks }) => {
    const [start, end] = [
      Math.max(from, marks[0].start - EXCERPT_CONTEXT_LENGTH),
      Math.min(to, marks.at(-1).end + EXCERPT_CONTEXT_LENGTH),
    ];
    const before = text.slice(Math.max(0, start - LEAD_IN_LENGTH), start);
    const lead = start > LEAD_IN_LENGTH ? `…${before.replace(/^\S*\s/, "")}` : before.trimStart();
    return [h("span.muted", lead), renderSentence(text, { from: start, to: end, marks }), end < to && "…"];
  };
  return sentencesAround(text, places).map(excerpt);
}

/** Scrolls the box, but never the page, if the element or range is not fully visible in the box. */
export function scrollWithin(box, target) {
  const [frame, at] = [box, target].map((each) => each.getBoundingClientRect());
  if (at.top < frame.top || at.bottom > frame.bottom) box.scrollTop += at.top - frame.top - frame.height / 3;
}

/** Calls `highlight` with the JSON Pointer of the hovered or focused quote, or with undefined. */
export function watchQuotes(element, highlight) {
  const pointerOf = (target) => {
    const own = target?.closest("[data-quote]") ?? target?.closest("li")?.querySelector("[data-quote]");
    return own && element.contains(own) ? own.dataset.quote : undefined;
  };
  const point = (target) => highlight(pointerOf(target) ?? pointerOf(document.activeElement));
  element.addEventListener("mouseover", (event) => point(event.target));
  element.addEventListener("mouseleave", () => point());
  element.addEventListener("focusin", (event) => point(event.target));
  element.addEventListener("focusout", () => highlight());
}
