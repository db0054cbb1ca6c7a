// Puts the API's refusals and failures into the words of the console's forms.

import { bytes, words } from "./format.js";

export const LABELS = {
  max_new_tokens: "Token limit",
  on_limit: "At the token limit",
  on_cut: "When a value is cut",
  stages: "Stop after",
  inputs: "Extra input",
  cursor: "The page in the address",
};
const TOO_LONG = "The text is too long to send. Shorten it.";
const PHRASES = {
  max_new_tokens: "the token limit",
  "Shorten the prompt": "Shorten the input",
  "A request that keeps its Idempotency-Key": "Sent again unchanged, it",
};
const COMPLAINTS = {
  string_pattern_mismatch: () => "may hold only letters, digits and . _ : @ -",
  too_long: (message) => message.replace(/^List should have (at most \d+) items.*/, "may have $1 turns"),
};

export const reword = (message) => Object.entries(PHRASES).reduce((text, pair) => text.replaceAll(...pair), message);

/** `detail` is a sentence, or a list of the fields that were refused. */
export function refusal(status, { detail = `The API answered with status ${status}.`, code }) {
  if (status === 413 && code !== "media_too_large") return tooLarge(detail);
  if (!Array.isArray(detail)) return reword(detail);
  const byField = Map.groupBy(detail, ({ loc }) => loc[1] ?? "request");
  // A field that may take several forms is refused once for each. Those of a form that was not meant are left out.
  const meant = (errors) => errors.find(({ type }) => !/^literal_error$|_type$/.test(type)) ?? errors[0];
  return [...byField].map(([name, errors]) => complaint(LABELS[name] ?? words(name), meant(errors))).join(" ");
}

/** A proxy may refuse a body too, and names no limit. */
function tooLarge(detail) {
  const [, most] = /beside (\d+) bytes of media/.exec(detail) ?? [];
  if (!most && detail.startsWith?.("The body is over")) return TOO_LONG;
  const limit = most ? ` Its files may have ${bytes(Number(most))} in all.` : "";
  return `It is too large to send.${limit} Remove a file, or shorten the text.`;
}

function complaint(label, { type, msg }) {
  if (type in COMPLAINTS) return `${label} ${COMPLAINTS[type](msg)}.`;
  if (msg.startsWith("Input should "))
    return `${label} must ${msg.slice(13).replace("less than or equal to", "at most")}.`;
  return msg.startsWith(`the ${label.toLowerCase()} `) ? `T${msg.slice(1)}.` : `${label}: ${msg}.`;
}
