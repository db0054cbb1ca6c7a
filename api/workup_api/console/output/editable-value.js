// A JSON value that a form edits. Each part is a cell, `{value, at}`, so that its flags and quotes move with it.

import { RawNumber, stringifyJson } from "./json.js";
import { childContext } from "./render.js";

/** `at` is the part's render context, as in render.js. A part that differs from the model's output has none. */
export function toCell(value, original, at) {
  const inner = (part, step) =>
    toCell(part, original instanceof Map ? original.get(step) : original?.[step], at && childContext(at, step));
  const own = original !== undefined && stringifyJson(value) === stringifyJson(original) ? at : undefined;
  if (value instanceof Map) return { value: new Map([...value].map(([key, part]) => [key, inner(part, key)])) };
  return { value: Array.isArray(value) ? value.map(inner) : value, at: own };
}

export function fromCell({ value }) {
  if (value instanceof Map) return new Map([...value].map(([key, cell]) => [key, fromCell(cell)]));
  return Array.isArray(value) ? value.map(fromCell) : value;
}

export const jsonTypeOf = (value) =>
  value instanceof Map
    ? "object"
    : Array.isArray(value)
      ? "array"
      : value instanceof RawNumber
        ? "number"
        : typeof value;

/** An empty cell for this part of a schema. A choice starts unselected, so that no default gets signed unnoticed. */
export function emptyCell(schemaView, depth = 0) {
  const [type] = schemaView.types.filter((each) => each !== "null");
  if (schemaView.keyword("const") !== undefined) return { value: schemaView.keyword("const") };
  if (type === "array") return { value: [] };
  if (type !== "object") return { value: "" };
  const required = depth < 8 ? schemaView.names.filter((name) => schemaView.requires(name)) : [];
  return { value: new Map(required.map((name) => [name, emptyCell(schemaView.property(name), depth + 1)])) };
}
