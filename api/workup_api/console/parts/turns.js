// An interview's turns as they will be sent, under a question about each speaker whose side is not known.

import { fill, h } from "../core/dom.js";
import { count } from "../core/format.js";
import { readInterview, sideOf, speakerOf } from "../core/interview.js";
import { transcript } from "./transcript.js";
import { field, select } from "./widgets.js";

const CHOICES = [
  ["", "Choose…"],
  ["assistant", "On the clinician's side"],
  ["user", "On the patient's side"],
  ["none", "Not a speaker"],
];
// The API takes no more.
const MOST_TURNS = 1000;

/** The answers are noted in `chosen`. `update` takes the interview as it stands, and `read` gives its turns. */
export function turnsPreview(chosen) {
  const [questions, title] = [h("div.speakers"), h("h3")];
  const list = h("div.case", { tabindex: 0, role: "region", "aria-label": "Turns to be sent" });
  const element = h("div.turns", questions, title, list);
  let text, turns, asked;
  const question = (name) => {
    const side = select(CHOICES, sideOf(name, chosen));
    side.required = true;
    side.addEventListener("change", () => {
      chosen[`${name}:`] = side.value;
      update(text);
    });
    return field(`Who is “${name}”?`, side);
  };
  const name = (turn) => (turn.role ? speakerOf(turn) : h("mark.flag.warn", "Speaker not known"));
  const update = (typed) => {
    const found = readInterview((text = typed), chosen);
    turns = found.turns;
    element.hidden = !turns.length;
    fill(title, `${count(turns.length, "turn")} will be sent`);
    fill(list, transcript(turns.slice(0, MOST_TURNS), { name }));
    if (asked === (asked = found.others.join("\n"))) return;
    const hint = "Another speaker gets a turn of their own, with their name. Other lines go on with the turn before.";
    fill(questions, found.others.map(question), found.others.length > 0 && h("p.hint", hint));
  };
  const read = () => {
    if (turns.length && turns.every(({ role }) => role)) return turns;
    throw new Error("An interview's first line must begin with “Clinician:” or “Patient:”.");
  };
  return { element, update, read };
}
