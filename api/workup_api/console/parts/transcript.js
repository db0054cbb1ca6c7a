// A case, a prompt or a request's text, for reading.

import { answersTo } from "../core/conversation.js";
import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { speakerOf } from "../core/interview.js";
import { isNote, mediaIn, textOf } from "../core/media.js";
import { lit } from "../output/quotes.js";

/** `given` is text or messages. `name` labels a message, by its role unless told otherwise. `places` are lit. */
export function transcript(given, { name = ({ role }) => words(role), places = [] } = {}) {
  if (typeof given === "string") return h("div.document", h("p", { dir: "auto" }, lit(given, places)));
  // A place with no turn is in a case that was plain text, which an interview has since gone on from.
  const byTurn = Map.groupBy(places, ({ turn }) => turn ?? 0);
  const answers = new Set([...byTurn.keys()].flatMap((index) => answersTo(given, index)));
  const turn = (message, index) =>
    h(
      "div",
      h("dt", name(message)),
      h(answers.has(index) ? "dd.answer-to-quote" : "dd", said(message, byTurn.get(index))),
    );
  return h("div.document", h("dl", given.map(turn)));
}

/** A message's text, and the names of its files. */
function said(message, places) {
  const files = mediaIn([message]).map(({ title }) => h("p.muted", "Attached: ", h("bdi", title)));
  return [h("p", { dir: "auto" }, lit(textOf(message), places)), files];
}

export const caseText = (given, places) =>
  isNote(given) ? h("div.document", said(given[0], places)) : transcript(given, { name: speakerOf, places });

/** Each is a stage's title, its extra input and places to light. They are set apart: they are not the patient's words. */
export function extraInputs(inputs) {
  const each = ([title, text, places]) =>
    h("div.extra", h("h3", `Extra input for ${title}`), transcript(text, { places }));
  return inputs.map(each);
}
