// A curl command for a route, with the smallest body that it takes.

import { resolve } from "./schemas.js";

const SAMPLES = {
  case: "A 58-year-old woman has had watery diarrhoea for two days.",
  prompt: "Name three causes of chest pain.",
  messages: [{ role: "user", content: "Name three causes of chest pain." }],
  model: "base",
};
const BLANKS = { string: "…", integer: 1, number: 1, boolean: false, array: [], object: {} };

export function curl({ method, path, security, responses }, body, spec) {
  const address =
    new URL(".", location).href + path.slice(1).replace(/\{(\w+)\}/g, (_, name) => `$${name.toUpperCase()}`);
  const streams = "text/event-stream" in Object.values(responses)[0].content;
  const lines = [`curl ${streams ? "-N " : ""}${method === "GET" ? "" : `-X ${method} `}"${address}"`];
  if (security.length) lines.push('-H "Authorization: Bearer $WORKUP_API_KEY"');
  if (body) lines.push('-H "Content-Type: application/json"', `-d '${JSON.stringify(sample(body, spec))}'`);
  return lines.join(" \\\n  ");
}

function sample(schema, spec) {
  const { properties, required = [], anyOf, type } = resolve(schema, spec);
  if (anyOf) return sample(anyOf[0], spec);
  if (!properties) return BLANKS[type] ?? null;
  // Where `prompt` and `messages` may stand in for each other, the schema requires neither.
  const hasText = ["case", "messages"].some((name) => required.includes(name));
  const names = Object.keys(properties).filter((name) => required.includes(name) || (name === "prompt" && !hasText));
  return Object.fromEntries(names.map((name) => [name, SAMPLES[name] ?? sample(properties[name], spec)]));
}
