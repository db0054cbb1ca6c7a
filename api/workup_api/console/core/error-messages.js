// Builds a form's error message from an API error's structured fields. Without those, it uses the API's own message.

import { formatBytes, humanize } from "./format.js";

export const FIELD_LABELS = {
  max_new_tokens: "Token limit",
  on_limit: "At the token limit",
  on_cut: "When a value is cut",
  stages: "Stop after",
  inputs: "Extra input",
  cursor: "The page in the address",
};
const BOUNDS = { ge: "at least", gt: "more than", le: "at most", lt: "less than" };
const ITEM_NOUNS = { case: "turns" };

/** `detail` is a sentence, or a list of the fields that were refused. */
export function errorMessage(status, { detail, limits, may_be_stored }) {
  // A proxy may refuse a body too, and names no limit.
  if (limits || (status === 413 && !detail)) return tooLargeMessage(limits);
  if (may_be_stored) return "The server's database is unavailable.";
  if (!Array.isArray(detail)) return detail ?? `The API answered with status ${status}.`;
  const byField = Map.groupBy(detail, ({ loc }) => loc[1] ?? "request");
  // A union field gets one error for each of its types. Prefer the error for the type that the user meant.
  const meant = (errors) => errors.find(({ type }) => !/^literal_error$|_type$/.test(type)) ?? errors[0];
  return [...byField].map(([name, errors]) => fieldErrorMessage(name, meant(errors))).join(" ");
}

function tooLargeMessage(limits) {
  if (limits && limits.media_bytes === null) return "The text is too long to send. Shorten it.";
  const limit = limits ? ` Its files may have ${formatBytes(limits.media_bytes)} in all.` : "";
  return `It is too large to send.${limit} Remove a file, or shorten the text.`;
}

function fieldErrorMessage(name, { type, msg, ctx = {} }) {
  const label = FIELD_LABELS[name] ?? humanize(name);
  const bound = Object.keys(BOUNDS).find((rule) => rule in ctx);
  if (bound) return `${label} must be ${BOUNDS[bound]} ${ctx[bound]}.`;
  if (ctx.min_length === 1) return `The ${label.toLowerCase()} is empty.`;
  if (ctx.max_length)
    return `${label} may have at most ${ctx.max_length} ${type === "too_long" ? (ITEM_NOUNS[name] ?? "items") : "characters"}.`;
  if (ctx.pattern && name === "group") return `${label} may hold only letters, digits and . _ : @ -`;
  return `${label}: ${msg}.`;
}
