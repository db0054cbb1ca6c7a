// A case, a prompt or a request's text, for reading.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { speakerOf } from "../core/interview.js";
import { isNote, mediaIn, textOf } from "../core/media.js";
import { lit } from "../output/quotes.js";

/** `given` is text or messages. `name` labels a message, by its role unless told otherwise. `quote` is lit. */
export function transcript(given, { name = ({ role }) => words(role), quote } = {}) {
  if (typeof given === "string") return h("div.document", h("p", { dir: "auto" }, lit(given, quote)));
  const turn = (message, place) => h("div", h("dt", name(message)), h("dd", said(message, quote?.turn === place && quote)));
  return h("div.document", h("dl", given.map(turn)));
}

/** A message's text, and the names of its files. */
function said(message, quote) {
  const files = mediaIn([message]).map(({ title }) => h("p.muted", "Attached: ", h("bdi", title)));
  return [h("p", { dir: "auto" }, lit(textOf(message), quote)), files];
}

export const caseText = (given, quote) =>
  isNote(given) ? h("div.document", said(given[0], quote)) : transcript(given, { name: speakerOf, quote });

/** Each is a stage's title, its extra input and a quote to light. They are set apart: they are not the patient's words. */
export function extraInputs(inputs) {
  const each = ([title, text, quote]) => h("div.extra", h("h3", `Extra input for ${title}`), transcript(text, { quote }));
  return inputs.map(each);
}
