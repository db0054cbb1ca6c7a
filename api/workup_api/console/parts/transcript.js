// A case, a prompt or a request's text, for reading.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { speakerOf, textOf } from "./interview.js";

/** `given` is text or messages. `name` labels a message, by its role unless told otherwise. */
export function transcript(given, name = ({ role }) => words(role)) {
  if (typeof given === "string") return h("div.document", h("p", { dir: "auto" }, given.trim()));
  const turn = (message) => h("div", h("dt", name(message)), h("dd", h("p", { dir: "auto" }, textOf(message).trim())));
  return h("div.document", h("dl", given.map(turn)));
}

export const caseText = (given) => transcript(given, speakerOf);

/** Pairs of a stage's title and its extra input, set apart from the case, since they are not the patient's words. */
export function extraInputs(pairs) {
  const each = ([title, text]) => h("div.extra", h("h3", `Extra input for ${title}`), transcript(text));
  return pairs.map(each);
}
