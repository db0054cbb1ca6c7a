// A case, a prompt or a request's text, for reading.

import { answerIndexes } from "../core/conversation.js";
import { h } from "../core/dom.js";
import { humanize } from "../core/format.js";
import { isTextWithFiles, mediaIn, textOf } from "../core/media.js";
import { speakerLabel } from "../core/transcript-format.js";
import { highlightText } from "../output/quotes.js";

/** `given` is a string or messages. `name` labels a message, by its role by default. `places` are highlighted. */
export function transcript(given, { name = ({ role }) => humanize(role), places = [] } = {}) {
  if (typeof given === "string") return h("div.document", h("p", { dir: "auto" }, highlightText(given, places)));
  // An occurrence without a turn is in a plain-text case, which became the first turn of a later interview.
  const byTurn = Map.groupBy(places, ({ turn }) => turn ?? 0);
  const answers = new Set([...byTurn.keys()].flatMap((index) => answerIndexes(given, index)));
  const turn = (message, index) =>
    h(
      "div",
      h("dt", name(message)),
      h(answers.has(index) ? "dd.answer-to-quote" : "dd", messageContent(message, byTurn.get(index))),
    );
  return h("div.document", h("dl", given.map(turn)));
}

/** A message's text, and the names of its files. */
function messageContent(message, places) {
  const files = mediaIn([message]).map(({ title }) => h("p.muted", "Attached: ", h("bdi", title)));
  return [h("p", { dir: "auto" }, highlightText(textOf(message), places)), files];
}

export const caseText = (given, places) =>
  isTextWithFiles(given)
    ? h("div.document", messageContent(given[0], places))
    : transcript(given, { name: speakerLabel, places });

/** Each input is `[stage title, text, places]`. They are shown separately, because they are not the patient's words. */
export function extraInputs(inputs) {
  const each = ([title, text, places]) =>
    h("div.extra", h("h3", `Extra input for ${title}`), transcript(text, { places }));
  return inputs.map(each);
}
