// Renders the OpenAPI document's schemas as tables and text.

import { h } from "../core/dom.js";
import { table } from "../components/widgets.js";

const LIMITS = {
  minimum: "at least",
  exclusiveMinimum: "above",
  maximum: "at most",
  maxLength: "length up to",
  maxItems: "items up to",
  maxProperties: "keys up to",
  pattern: "matching",
};
const refName = (schema) => schema.$ref.split("/").at(-1);

export const resolveRef = (schema, spec) => (schema.$ref ? spec.components.schemas[refName(schema)] : schema);

/** Descriptions mark code with backticks. */
export function withInlineCode(text = "") {
  return text.split("`").map((part, place) => (place % 2 ? h("code", part) : part));
}

export function typeLabel(schema) {
  const either = (parts) => parts.map((part, place) => [place > 0 && " | ", part]);
  const literal = (value) => h("code", JSON.stringify(value));
  if (schema.$ref) return h("a", { href: `#schema-${refName(schema)}` }, refName(schema));
  if ("const" in schema) return literal(schema.const);
  if (schema.enum) return either(schema.enum.map(literal));
  if (schema.anyOf ?? schema.oneOf) return either((schema.anyOf ?? schema.oneOf).map(typeLabel));
  if (schema.type === "array") return ["list of ", typeLabel(schema.items ?? {})];
  if (typeof schema.additionalProperties === "object") return ["map of ", typeLabel(schema.additionalProperties)];
  return schema.format ?? schema.type ?? "any";
}

export function fieldsTable(schema) {
  if (!schema.properties) return h("p", typeLabel(schema));
  const required = new Set(schema.required);
  const columns = {
    Field: ([name]) => [h("code", name), required.has(name) && h("small.muted", " required")],
    Type: ([, each]) => h("span", typeLabel(each)),
    Default: ([, each]) => each.default != null && h("code", JSON.stringify(each.default)),
    About: ([, each]) => fieldDescription(each),
  };
  const requiredFirst = Object.entries(schema.properties).sort(([a], [b]) => required.has(b) - required.has(a));
  return table("Fields", columns, requiredFirst);
}

function fieldDescription(schema) {
  const merged = Object.assign({}, schema, ...(schema.anyOf ?? []));
  const limits = Object.keys(LIMITS).filter((name) => name in merged);
  const said = limits.map((name) => `${LIMITS[name]} ${merged[name]}`).join(", ");
  return (schema.description || said) && h("span", withInlineCode(schema.description), said && h("small.limits", said));
}
