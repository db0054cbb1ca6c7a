// Finds what differs between two outputs: which fields, and in a field which words.

import { Digits, readJson } from "./json.js";

// The search fills a table with a cell for each pair of words. Above this, all between the shared ends is marked.
const MOST_PAIRS = 4e6;
const WORDS = new Intl.Segmenter(undefined, { granularity: "word" });

/**
 * Every field of either result, as `{path, a, b, changed}`, where a side is a text, or undefined if it lacks the field.
 * A list may be a ranking, so its items are compared by their places.
 */
export function fieldsOf(...results) {
  const valueOf = (result) => (result && result.json !== null ? readJson(result.text) : undefined) ?? result?.text;
  const fields = walk(...results.map(valueOf), []);
  const [a, b] = results.map((result) => result?.text);
  // Other bytes with the same values, such as keys in another order, are a change of the whole text.
  return a === b || fields.some(({ changed }) => changed)
    ? fields
    : [{ path: ["Only the layout"], a, b, changed: true }];
}

const entriesOf = (value) => new Map(value instanceof Map || Array.isArray(value) ? value.entries() : []);

function walk(a, b, path) {
  const [inA, inB] = [entriesOf(a), entriesOf(b)];
  const inner = [...new Set([...inA.keys(), ...inB.keys()])].flatMap((step) =>
    walk(inA.get(step), inB.get(step), [...path, step]),
  );
  const [ownA, ownB] = [inA.size ? undefined : spelt(a), inB.size ? undefined : spelt(b)];
  if (ownA === undefined && ownB === undefined) return inner;
  // The text "1" is not the number 1, so there it keeps its quotes.
  const quoted = (value, text) => (ownA === ownB && typeof a !== typeof b && text === value ? `"${text}"` : text);
  const own = { path, a: quoted(a, ownA), b: quoted(b, ownB) };
  return [{ ...own, changed: own.a !== own.b }, ...inner];
}

function spelt(value) {
  if (value instanceof Digits) return value.text;
  if (value instanceof Map) return "{}";
  return value === undefined || typeof value === "string" ? value : JSON.stringify(value);
}

/** Each text as `{text, shared}` runs, which joined are that text. The shared runs of both spell the same. */
export function wordChanges(...texts) {
  const [a, b] = texts.map((text) => [...WORDS.segment(text)].map(({ segment }) => segment));
  const [inA, inB] = [a.map(() => false), b.map(() => false)];
  let [start, endA, endB] = [0, a.length, b.length];
  for (; start < Math.min(endA, endB) && a[start] === b[start]; start++) inA[start] = inB[start] = true;
  while (start < Math.min(endA, endB) && a[endA - 1] === b[endB - 1]) inA[--endA] = inB[--endB] = true;
  if ((endA - start) * (endB - start) <= MOST_PAIRS) {
    for (const [x, y] of commonWords(a.slice(start, endA), b.slice(start, endB)))
      inA[start + x] = inB[start + y] = true;
  }
  return [runs(a, inA), runs(b, inB)];
}

/** The places of a longest common subsequence. Spaces alone would match everywhere, so they count only after a word. */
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

function runs(words, isShared) {
  const found = [];
  words.forEach((text, place) => {
    if (found.at(-1)?.shared === isShared[place]) found.at(-1).text += text;
    else found.push({ text, shared: isShared[place] });
  });
  return found;
}
