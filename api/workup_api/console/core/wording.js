// Words a refusal for the console's forms, from its structured fields. Where it has none, the API's own sentence is shown.

import { bytes, words } from "./format.js";

export const LABELS = {
  max_new_tokens: "Token limit",
  on_limit: "At the token limit",
  on_cut: "When a value is cut",
  stages: "Stop after",
  inputs: "Extra input",
  cursor: "The page in the address",
};
const BOUNDS = { ge: "at least", gt: "more than", le: "at most", lt: "less than" };
const ITEMS = { case: "turns" };

/** `detail` is a sentence, or a list of the fields that were refused. */
export function refusal(status, { detail, limits, may_be_stored }) {
  // A proxy may refuse a body too, and names no limit.
  if (limits || (status === 413 && !detail)) return tooLarge(limits);
  if (may_be_stored) return "The server's database does not answer.";
  if (!Array.isArray(detail)) return detail ?? `The API answered with status ${status}.`;
  const byField = Map.groupBy(detail, ({ loc }) => loc[1] ?? "request");
  // A field that may take several forms is refused once for each. Those of a form that was not meant are left out.
  const meant = (errors) => errors.find(({ type }) => !/^literal_error$|_type$/.test(type)) ?? errors[0];
  return [...byField].map(([name, errors]) => complaint(name, meant(errors))).join(" ");
}

function tooLarge(limits) {
  if (limits && limits.media_bytes === null) return "The text is too long to send. Shorten it.";
  const limit = limits ? ` Its files may have ${bytes(limits.media_bytes)} in all.` : "";
  return `It is too large to send.${limit} Remove a file, or shorten the text.`;
}

function complaint(name, { type, msg, ctx = {} }) {
  const label = LABELS[name] ?? words(name);
  const bound = Object.keys(BOUNDS).find((rule) => rule in ctx);
  if (bound) return `${label} must be ${BOUNDS[bound]} ${ctx[bound]}.`;
  if (ctx.min_length === 1) return `The ${label.toLowerCase()} is empty.`;
  if (ctx.max_length)
    return `${label} may have at most ${ctx.max_length} ${type === "too_long" ? (ITEMS[name] ?? "items") : "characters"}.`;
  if (ctx.pattern && name === "group") return `${label} may hold only letters, digits and . _ : @ -`;
  return `${label}: ${msg}.`;
}
