// What differs between two revisions of an output: each changed field, with old words struck and new ones underlined.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { wordChanges } from "../output/changes.js";
import { Digits, readWholeJson } from "../output/json.js";
import { Guide } from "../output/schema.js";

/** `before` and `after` are the outputs' texts. `schema` gives the fields' titles. */
export function changes(before, after, schema) {
  const guide = new Guide(schema);
  const values = [before, after].map(readWholeJson);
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
    const texts = [old, now].map((fields) => spelt(fields.get(name)));
    if (texts[0] === texts[1]) return null;
    return h("div", name && h("h3", guide.property(name).title ?? words(name)), wordChanges(...texts).map(side));
  };
  const found = [...new Set([...old.keys(), ...now.keys()])].map(change).filter(Boolean);
  return h("div.changes", found.length ? found : h("p.nothing", "It reads the same."));
}

function spelt(value) {
  if (value instanceof Map) return [...value.values()].map(spelt).join(": ");
  if (Array.isArray(value)) return value.map(spelt).join("; ");
  if (typeof value === "boolean") return value ? "yes" : "no";
  return value instanceof Digits ? value.text : value === null ? "not given" : (value ?? "");
}
