// A case, a prompt or a request's text, for reading.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { isNote, mediaIn, textOf } from "../core/media.js";
import { speakerOf } from "./interview.js";

/** `given` is text or messages. `name` labels a message, by its role unless told otherwise. */
export function transcript(given, name = ({ role }) => words(role)) {
  if (typeof given === "string") return h("div.document", h("p", { dir: "auto" }, given.trim()));
  const turn = (message) => h("div", h("dt", name(message)), h("dd", said(message)));
  return h("div.document", h("dl", given.map(turn)));
}

/** A message's text, and the names of its files. */
function said(message) {
  const text = textOf(message).trim();
  const files = mediaIn([message]).map(({ title }) => h("p.muted", "Attached: ", h("bdi", title)));
  return [h("p", { dir: "auto" }, text), files];
}

export const caseText = (given) => (isNote(given) ? h("div.document", said(given[0])) : transcript(given, speakerOf));

/** Pairs of a stage's title and its extra input, set apart from the case, since they are not the patient's words. */
export function extraInputs(pairs) {
  const each = ([title, text]) => h("div.extra", h("h3", `Extra input for ${title}`), transcript(text));
  return pairs.map(each);
}
