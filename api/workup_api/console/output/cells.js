// A JSON value that a form edits. Each part is a cell, `{value, at}`, which keeps the model's marks as it is moved.

import { within } from "./document.js";
import { Digits, writeJson } from "./json.js";

/** `at` is as in a note. A part that is not what the model wrote there has none. */
export function wrap(value, original, at) {
  const inner = (part, step) =>
    wrap(part, original instanceof Map ? original.get(step) : original?.[step], at && within(at, step));
  const own = original !== undefined && writeJson(value) === writeJson(original) ? at : undefined;
  if (value instanceof Map) return { value: new Map([...value].map(([key, part]) => [key, inner(part, key)])) };
  return { value: Array.isArray(value) ? value.map(inner) : value, at: own };
}

export function valueOf({ value }) {
  if (value instanceof Map) return new Map([...value].map(([key, cell]) => [key, valueOf(cell)]));
  return Array.isArray(value) ? value.map(valueOf) : value;
}

export const typeOf = (value) =>
  value instanceof Map ? "object" : Array.isArray(value) ? "array" : value instanceof Digits ? "number" : typeof value;

/** A new cell for this part of a schema. A choice starts unmade, so that none is signed by default. */
export function blank(guide, depth = 0) {
  const [type] = guide.types.filter((each) => each !== "null");
  if (guide.keyword("const") !== undefined) return { value: guide.keyword("const") };
  if (type === "array") return { value: [] };
  if (type !== "object") return { value: "" };
  const required = depth < 8 ? guide.names.filter((name) => guide.requires(name)) : [];
  return { value: new Map(required.map((name) => [name, blank(guide.property(name), depth + 1)])) };
}
