// A curl command for a route and a sample of its answer: the document's own examples, or else made from the schemas.

import { resolve } from "./schemas.js";

const SAMPLES = {
  prompt: "Name three causes of chest pain.",
  messages: [{ role: "user", content: "Name three causes of chest pain." }],
  model: "base",
};
const BLANKS = { string: "…", integer: 1, number: 1, boolean: false, array: [], object: {} };
const DEEPEST = 6;

export function curl({ method, path, security, responses, requestBody }, spec, query = "") {
  const address =
    new URL(".", location).href + path.slice(1).replace(/\{(\w+)\}/g, (_, name) => `$${name.toUpperCase()}`);
  const streams = "text/event-stream" in Object.values(responses)[0].content;
  const lines = [`curl ${streams ? "-N " : ""}${method === "GET" ? "" : `-X ${method} `}"${address}${query}"`];
  if (security.length) lines.push('-H "Authorization: Bearer $WORKUP_API_KEY"');
  if (requestBody && !requestBody.content["application/json"]) lines.push('--data-binary "@$FILE"');
  else if (requestBody) {
    const { schema, example = smallest(schema, spec) } = requestBody.content["application/json"];
    lines.push('-H "Content-Type: application/json"', `-d '${JSON.stringify(example)}'`);
  }
  return lines.join(" \\\n  ");
}

/** Of a success, if that is JSON of a known type. */
export function sampleAnswer({ responses }, spec) {
  const { schema, example } = Object.values(responses)[0].content["application/json"] ?? {};
  return schema && (example ?? whole(schema, spec, 0));
}

function smallest(schema, spec) {
  const { properties, required = [], anyOf, type } = resolve(schema, spec);
  if (anyOf) return smallest(anyOf[0], spec);
  if (!properties) return BLANKS[type] ?? null;
  // Where `prompt` and `messages` may stand in for each other, the schema requires neither.
  const isNeeded = (name) => required.includes(name) || (name === "prompt" && !required.includes("messages"));
  const names = Object.keys(properties).filter(isNeeded);
  return Object.fromEntries(names.map((name) => [name, SAMPLES[name] ?? smallest(properties[name], spec)]));
}

function whole(schema, spec, depth) {
  const { properties, anyOf, items, type, ...rest } = resolve(schema, spec);
  const inner = (part) => whole(part, spec, depth + 1);
  if (anyOf) return whole(anyOf[0], spec, depth);
  if (depth < DEEPEST && items) return [inner(items)];
  if (depth < DEEPEST && properties) {
    return Object.fromEntries(Object.entries(properties).map(([name, part]) => [name, inner(part)]));
  }
  return rest.const ?? rest.enum?.[0] ?? BLANKS[type] ?? null;
}
