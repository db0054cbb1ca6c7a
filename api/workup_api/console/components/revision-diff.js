// Shows each field that differs between two revisions, with removed words struck out and added words underlined.

import { h } from "../core/dom.js";
import { humanize } from "../core/format.js";
import { diffWords } from "../output/diff.js";
import { parseCompleteJson, RawNumber } from "../output/json.js";
import { SchemaView } from "../output/schema-view.js";

/** `before` and `after` are the outputs' texts. `schema` gives the fields' titles. */
export function revisionDiff(before, after, schema) {
  const schemaView = new SchemaView(schema);
  const values = [before, after].map(parseCompleteJson);
  const isWhole = values.every((value) => value !== undefined);
  const [old, now] = (isWhole ? values : [before, after]).map((value) =>
    value instanceof Map ? value : new Map([["", value]]),
  );
  const side = (runs, place) =>
    h(
      "p",
      { dir: "auto" },
      runs.map(({ text, shared }) => (shared ? text : h(place ? "ins" : "del", text))),
    );
  const change = (name) => {
    const texts = [old, now].map((fields) => toPlainText(fields.get(name)));
    if (texts[0] === texts[1]) return null;
    return h("div", name && h("h3", schemaView.property(name).title ?? humanize(name)), diffWords(...texts).map(side));
  };
  const found = [...new Set([...old.keys(), ...now.keys()])].map(change).filter(Boolean);
  return h("div.changes", found.length ? found : h("p.nothing", "It reads the same."));
}

function toPlainText(value) {
  if (value instanceof Map) return [...value.values()].map(toPlainText).join(": ");
  if (Array.isArray(value)) return value.map(toPlainText).join("; ");
  if (typeof value === "boolean") return value ? "yes" : "no";
  return value instanceof RawNumber ? value.text : value === null ? "not given" : (value ?? "");
}
