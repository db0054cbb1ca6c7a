// Renders any JSON value as labelled sections and lists, with the schema's titles. Every value is shown.
//
// `at` is the render context of a value: its JSON `pointer`, with the result's `cut`, `quotes` and `confidence`.

import { h } from "../core/dom.js";
import { humanize } from "../core/format.js";
import { RawNumber } from "./json.js";
import { quoteAttribution } from "./quote-attribution.js";
import { SchemaView } from "./schema-view.js";

// JSON Schema cannot say that a list's order counts, so its name, title or description has to.
const RANKED_LIST_WORDS =
  /\b(differentials?|ddx|rank(ed|ing)?|steps|in order|(likel\w+|probable|best|urgent|important) first)\b/i;
// A first field with one of these names becomes its item's heading. Any other keeps its label, because the value of a
// field such as "against" would mislead as a heading.
const HEADING_FIELDS = /^(name|title|label|area|system|diagnosis|condition|test|exam(ination)?|item|topic)$/i;

// A value is flagged if the model's confidence in it is below this.
const LOW_CONFIDENCE = 0.5;

/** `cut` lists the JSON Pointers of values that a length limit ended. `quotes` and `confidence` are from the result. */
export const renderOutput = (value, schema, cut = [], { quotes, confidence } = {}) =>
  h("div.document", renderValue(value, new SchemaView(schema), "", { cut, quotes, confidence, pointer: "" }));

export const toJsonPointer = (steps) =>
  steps.map((step) => `/${`${step}`.replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");
export const childContext = (at, step) => ({ ...at, pointer: at.pointer + toJsonPointer([step]) });
const cutFlag = (at, text) => at.cut.includes(at.pointer) && h("mark.flag.warn", text);

export function valueFlags(at) {
  const chance = at.confidence?.[at.pointer];
  return [
    cutFlag(at, "Cut here"),
    chance < LOW_CONFIDENCE && h("mark.flag.warn", `Low confidence, ${Math.floor(chance * 100)}%`),
  ];
}

const quoteAt = (at) => at.quotes?.find(({ path }) => path === at.pointer);

/** A value with its flags. `after` goes between the flags and the label that says who was quoted. */
function renderScalar(text, at, after) {
  const quote = quoteAt(at);
  return [
    quote ? h("q", { tabindex: 0, "data-quote": at.pointer }, text) : text,
    valueFlags(at),
    after,
    quoteAttribution(quote),
  ];
}

function renderValue(value, schemaView, name, at) {
  if (value instanceof Map) return value.size ? renderFields([...value], schemaView, at) : placeholder("None");
  if (Array.isArray(value))
    return [value.length ? renderList(value, schemaView, name, at) : placeholder("None"), cutFlag(at, "List cut here")];
  if (value === null || value === "") return placeholder(["Not given", valueFlags(at)]);
  if (typeof value === "boolean") return h("p", value ? "Yes" : "No", valueFlags(at));
  return h("p", { dir: "auto" }, renderScalar(value instanceof RawNumber ? value.text : value, at));
}

const placeholder = (text) => h("p.nothing", text);

function renderFields(entries, schemaView, at) {
  const section = ([name, value]) => {
    const its = schemaView.property(name);
    const label = h("dt", its.title ?? humanize(name), its.description && h("small", its.description));
    return h("div", label, h("dd", renderValue(value, its, name, childContext(at, name))));
  };
  return h("dl", entries.map(section));
}

function renderList(values, schemaView, name, at) {
  const ranked = RANKED_LIST_WORDS.test([humanize(name), schemaView.title, schemaView.description].join(" "));
  const items = values.map((value, place) =>
    h("li", renderItem(value, schemaView.item(place), childContext(at, place))),
  );
  return h(ranked ? "ol" : values[0] instanceof Map ? "ul.records" : "ul", items);
}

function renderItem(value, schemaView, at) {
  const [first, ...rest] = value instanceof Map ? value : [];
  const isFinding = rest.length === 1 && rest[0][0] === "status" && quoteAt(childContext(at, first[0]));
  if (isFinding && typeof rest[0][1] === "string")
    return h(
      "p",
      renderScalar(first[1], childContext(at, first[0]), [": ", renderScalar(rest[0][1], childContext(at, "status"))]),
    );
  if (!first || !HEADING_FIELDS.test(first[0]) || typeof first[1] !== "string")
    return renderValue(value, schemaView, "", at);
  const lead = h("p.lead", { dir: "auto" }, renderScalar(first[1], childContext(at, first[0])));
  return [lead, rest.length > 0 && renderFields(rest, schemaView, at)];
}
