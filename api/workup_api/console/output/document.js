// Lays out any JSON value as a note: labelled sections and lists, worded by the schema. Every value is shown.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { Digits } from "./json.js";
import { originNote } from "./origin.js";
import { Guide } from "./schema.js";

// JSON Schema cannot say that a list's order counts, so its name, title or description has to.
const RANKED = /\b(differentials?|ddx|rank(ed|ing)?|steps|in order|(likel\w+|probable|best|urgent|important) first)\b/i;
// A first field with such a name heads its item. Any other keeps its label: "against" must not read as a heading.
const NAMING = /^(name|title|label|area|system|diagnosis|condition|test|exam(ination)?|item|topic)$/i;

// A value is marked if the model gave it less than an even chance.
const DOUBTFUL = 0.5;

/** `cut` has the JSON Pointers of the values that a length limit ended. `quotes` and `confidence` are a result's. */
export const layOut = (value, schema, cut = [], { quotes, confidence } = {}) =>
  h("div.document", show(value, new Guide(schema), "", { cut, quotes, confidence, pointer: "" }));

export const pointerOf = (steps) => steps.map((step) => `/${`${step}`.replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
export const within = (at, step) => ({ ...at, pointer: at.pointer + pointerOf([step]) });
const mark = (at, text) => at.cut.includes(at.pointer) && h("mark.flag.warn", text);

export function flags(at) {
  const chance = at.confidence?.[at.pointer];
  return [mark(at, "Cut here"), chance < DOUBTFUL && h("mark.flag.warn", `Doubtful, ${Math.floor(chance * 100)}%`)];
}

const quoteAt = (at) => at.quotes?.find(({ path }) => path === at.pointer);

/** What comes `after` it stands before the note on whose words they are. */
function written(text, at, after) {
  const quote = quoteAt(at);
  return [quote ? h("q", { tabindex: 0, "data-quote": at.pointer }, text) : text, flags(at), after, originNote(quote)];
}

function show(value, guide, name, at) {
  if (value instanceof Map) return value.size ? sections([...value], guide, at) : nothing("None");
  if (Array.isArray(value))
    return [value.length ? list(value, guide, name, at) : nothing("None"), mark(at, "List cut here")];
  if (value === null || value === "") return nothing(["Not given", flags(at)]);
  if (typeof value === "boolean") return h("p", value ? "Yes" : "No", flags(at));
  return h("p", { dir: "auto" }, written(value instanceof Digits ? value.text : value, at));
}

const nothing = (text) => h("p.nothing", text);

function sections(entries, guide, at) {
  const section = ([name, value]) => {
    const its = guide.property(name);
    const label = h("dt", its.title ?? words(name), its.description && h("small", its.description));
    return h("div", label, h("dd", show(value, its, name, within(at, name))));
  };
  return h("dl", entries.map(section));
}

function list(values, guide, name, at) {
  const ranked = RANKED.test([words(name), guide.title, guide.description].join(" "));
  const items = values.map((value, place) => h("li", item(value, guide.item(place), within(at, place))));
  return h(ranked ? "ol" : values[0] instanceof Map ? "ul.records" : "ul", items);
}

function item(value, guide, at) {
  const [first, ...rest] = value instanceof Map ? value : [];
  const isFinding = rest.length === 1 && rest[0][0] === "status" && quoteAt(within(at, first[0]));
  if (isFinding && typeof rest[0][1] === "string")
    return h("p", written(first[1], within(at, first[0]), [": ", written(rest[0][1], within(at, "status"))]));
  if (!first || !NAMING.test(first[0]) || typeof first[1] !== "string") return show(value, guide, "", at);
  const lead = h("p.lead", { dir: "auto" }, written(first[1], within(at, first[0])));
  return [lead, rest.length > 0 && sections(rest, guide, at)];
}
