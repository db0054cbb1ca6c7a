// A route's curl command and sample response. They use the document's examples, or else are built from the schemas.

import { resolveRef } from "./schemas.js";

const SAMPLES = {
  prompt: "Name three causes of chest pain.",
  messages: [{ role: "user", content: "Name three causes of chest pain." }],
  model: "base",
};
const PLACEHOLDERS = { string: "…", integer: 1, number: 1, boolean: false, array: [], object: {} };
const MAX_DEPTH = 6;

export function curlCommand({ method, path, security, responses, requestBody }, spec, query = "") {
  const address =
    new URL(".", location).href + path.slice(1).replace(/\{(\w+)\}/g, (_, name) => `$${name.toUpperCase()}`);
  const streams = "text/event-stream" in Object.values(responses)[0].content;
  const lines = [`curl ${streams ? "-N " : ""}${method === "GET" ? "" : `-X ${method} `}"${address}${query}"`];
  if (security.length) lines.push('-H "Authorization: Bearer $WORKUP_API_KEY"');
  if (requestBody && !requestBody.content["application/json"]) lines.push('--data-binary "@$FILE"');
  else if (requestBody) {
    const { schema, example = minimalSample(schema, spec) } = requestBody.content["application/json"];
    lines.push('-H "Content-Type: application/json"', `-d '${JSON.stringify(example)}'`);
  }
  return lines.join(" \\\n  ");
}

/** A sample of the success response, if that is JSON with a schema. */
export function sampleResponse({ responses }, spec) {
  const { schema, example } = Object.values(responses)[0].content["application/json"] ?? {};
  return schema && (example ?? fullSample(schema, spec, 0));
}

function minimalSample(schema, spec) {
  const { properties, required = [], anyOf, type } = resolveRef(schema, spec);
  if (anyOf) return minimalSample(anyOf[0], spec);
  if (!properties) return PLACEHOLDERS[type] ?? null;
  // Where either `prompt` or `messages` will do, the schema requires neither, but the sample needs one.
  const isNeeded = (name) => required.includes(name) || (name === "prompt" && !required.includes("messages"));
  const names = Object.keys(properties).filter(isNeeded);
  return Object.fromEntries(names.map((name) => [name, SAMPLES[name] ?? minimalSample(properties[name], spec)]));
}

function fullSample(schema, spec, depth) {
  const { properties, anyOf, items, type, ...rest } = resolveRef(schema, spec);
  const inner = (part) => fullSample(part, spec, depth + 1);
  if (anyOf) return fullSample(anyOf[0], spec, depth);
  if (depth < MAX_DEPTH && items) return [inner(items)];
  if (depth < MAX_DEPTH && properties) {
    return Object.fromEntries(Object.entries(properties).map(([name, part]) => [name, inner(part)]));
  }
  return rest.const ?? rest.enum?.[0] ?? PLACEHOLDERS[type] ?? null;
}
