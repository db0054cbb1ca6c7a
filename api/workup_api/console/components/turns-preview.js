// Previews an interview's turns as they will be sent, and asks for the role of each unrecognised speaker.

import { h, setChildren } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { parseTranscript, roleOfSpeaker, speakerLabel } from "../core/transcript-format.js";
import { transcript } from "./transcript.js";
import { field, select } from "./widgets.js";

const ROLE_CHOICES = [
  ["", "Choose…"],
  ["assistant", "On the clinician's side"],
  ["user", "On the patient's side"],
  ["none", "Not a speaker"],
];
// The API's limit on the number of messages.
const MAX_TURNS = 1000;

/** The chosen roles are stored in `chosen`. `update` takes the typed transcript, and `read` returns its turns. */
export function turnsPreview(chosen) {
  const [questions, title] = [h("div.speakers"), h("h3")];
  const list = h("div.case", { tabindex: 0, role: "region", "aria-label": "Turns to be sent" });
  const element = h("div.turns", questions, title, list);
  let text, turns, asked;
  const question = (name) => {
    const side = select(ROLE_CHOICES, roleOfSpeaker(name, chosen));
    side.required = true;
    side.addEventListener("change", () => {
      chosen[`${name}:`] = side.value;
      update(text);
    });
    return field(`Who is “${name}”?`, side);
  };
  const name = (turn) => (turn.role ? speakerLabel(turn) : h("mark.flag.warn", "Speaker not known"));
  const update = (typed) => {
    const found = parseTranscript((text = typed), chosen);
    turns = found.turns;
    element.hidden = !turns.length;
    setChildren(title, `${formatCount(turns.length, "turn")} will be sent`);
    setChildren(list, transcript(turns.slice(0, MAX_TURNS), { name }));
    if (asked === (asked = found.others.join("\n"))) return;
    const hint = "Another speaker gets a turn of their own, with their name. Other lines continue the previous turn.";
    setChildren(questions, found.others.map(question), found.others.length > 0 && h("p.hint", hint));
  };
  const read = () => {
    if (turns.length && turns.every(({ role }) => role)) return turns;
    throw new Error("An interview's first line must begin with “Clinician:” or “Patient:”.");
  };
  return { element, update, read };
}
