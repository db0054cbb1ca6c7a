// Finds what differs between two outputs: which fields, and in a field which words.

import { parsePartialJson, RawNumber } from "./json.js";

// The search fills a table with a cell for each pair of words. Above this size, everything between the common prefix
// and the common suffix is marked as changed.
const MAX_WORD_PAIRS = 4e6;
const WORD_SEGMENTER = new Intl.Segmenter(undefined, { granularity: "word" });

/**
 * Every field of either result, as `{path, a, b, changed}`. A side is a string, or undefined if it lacks the field.
 * A list may be a ranking, so its items are compared by position.
 */
export function diffFields(...results) {
  const valueOf = (result) =>
    (result && result.json !== null ? parsePartialJson(result.text) : undefined) ?? result?.text;
  const fields = diffValues(...results.map(valueOf), []);
  const [a, b] = results.map((result) => result?.text);
  // If only the formatting differs, such as the order of keys, the whole text is reported as one change.
  return a === b || fields.some(({ changed }) => changed)
    ? fields
    : [{ path: ["Only the layout"], a, b, changed: true }];
}

const entriesOf = (value) => new Map(value instanceof Map || Array.isArray(value) ? value.entries() : []);

function diffValues(a, b, path) {
  const [inA, inB] = [entriesOf(a), entriesOf(b)];
  const inner = [...new Set([...inA.keys(), ...inB.keys()])].flatMap((step) =>
    diffValues(inA.get(step), inB.get(step), [...path, step]),
  );
  const [ownA, ownB] = [inA.size ? undefined : leafText(a), inB.size ? undefined : leafText(b)];
  if (ownA === undefined && ownB === undefined) return inner;
  // The string "1" differs from the number 1, so it keeps its quotation marks when the two are compared.
  const quoted = (value, text) => (ownA === ownB && typeof a !== typeof b && text === value ? `"${text}"` : text);
  const own = { path, a: quoted(a, ownA), b: quoted(b, ownB) };
  return [{ ...own, changed: own.a !== own.b }, ...inner];
}

function leafText(value) {
  if (value instanceof RawNumber) return value.text;
  if (value instanceof Map) return "{}";
  return value === undefined || typeof value === "string" ? value : JSON.stringify(value);
}

/** Splits each text into `{text, shared}` spans. The shared spans of both texts join to the same string. */
export function diffWords(...texts) {
  const [a, b] = texts.map((text) => [...WORD_SEGMENTER.segment(text)].map(({ segment }) => segment));
  const [inA, inB] = [a.map(() => false), b.map(() => false)];
  let [start, endA, endB] = [0, a.length, b.length];
  for (; start < Math.min(endA, endB) && a[start] === b[start]; start++) inA[start] = inB[start] = true;
  while (start < Math.min(endA, endB) && a[endA - 1] === b[endB - 1]) inA[--endA] = inB[--endB] = true;
  if ((endA - start) * (endB - start) <= MAX_WORD_PAIRS) {
    for (const [x, y] of commonWords(a.slice(start, endA), b.slice(start, endB)))
      inA[start + x] = inB[start + y] = true;
  }
  return [toSpans(a, inA), toSpans(b, inB)];
}

/** Index pairs of a longest common subsequence. Spaces would match everywhere, so one counts only after a match. */
function* commonWords(a, b) {
  const match = (x, y) => a[x] === b[y] && (a[x].trim() !== "" || (x > 0 && a[x - 1] === b[y - 1]));
  const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let x = a.length - 1; x >= 0; x--) {
    for (let y = b.length - 1; y >= 0; y--) {
      longest[x][y] = Math.max(longest[x + 1][y], longest[x][y + 1], match(x, y) ? longest[x + 1][y + 1] + 1 : 0);
    }
  }
  for (let x = 0, y = 0; x < a.length && y < b.length;) {
    if (match(x, y) && longest[x][y] === longest[x + 1][y + 1] + 1) yield [x++, y++];
    else if (longest[x + 1][y] >= longest[x][y + 1]) x++;
    else y++;
  }
}

function toSpans(words, isShared) {
  const found = [];
  words.forEach((text, place) => {
    if (found.at(-1)?.shared === isShared[place]) found.at(-1).text += text;
    else found.push({ text, shared: isShared[place] });
  });
  return found;
}
