// An interview, to and from the lines that a person types.
//
// The model knows two sides. Any other speaker gets a turn on the side that the form shows, with their name before it.

import { fill, h } from "../core/dom.js";
import { words } from "../core/format.js";
import { textOf } from "../core/media.js";
import { field, select } from "./widgets.js";

// Up to three words and a colon, which neither a time nor a web address has there.
const LABEL = /^\s*(\p{L}[\p{L}\p{M}\d.'’_-]*(?: [\p{L}\p{M}\d.'’_-]+){0,2})\s*[:：](?!\/\/|(?<=\d:)\d)\s*/u;
const SIDES = { assistant: /^(clinician|doctor|dr\.?|physician|assistant)$/i, user: /^(patient|pt\.?|user)$/i };
const LIKELY = {
  assistant: /^(dr|doctor|nurse|rn|midwife|paramedic|resident|surgeon|therapist)\b/i,
  user: /^(mother|father|mum|mom|dad|parent|wife|husband|partner|son|daughter|carer|caregiver)\b/i,
};
const CHOICES = [
  ["", "Choose…"],
  ["assistant", "On the clinician's side"],
  ["user", "On the patient's side"],
  ["none", "Not a speaker"],
];

export const speakerOf = ({ role, name }) =>
  `${{ assistant: "Clinician", user: "Patient" }[role] ?? words(role)}${name ? ` (${name})` : ""}`;
export const writeInterview = (turns) =>
  turns.map((turn) => `${speakerOf({ role: turn.role })}: ${textOf(turn)}`).join("\n");

const sideIn = (patterns, label) => Object.keys(patterns).find((role) => patterns[role].test(label));
const sideOf = (label, chosen) => chosen[`${label}:`] ?? sideIn(LIKELY, label) ?? "";

/** `chosen` holds the side of each other speaker. A line that names no speaker goes on with the turn before it. */
export function readInterview(text, chosen) {
  const turns = [];
  for (const line of text.trim().split("\n")) {
    const [prefix, label] = LABEL.exec(line) ?? [];
    const known = label && sideIn(SIDES, label);
    const role = label ? (known ?? sideOf(label, chosen)) : "none";
    if (role !== "none") turns.push({ role, content: known ? line.slice(prefix.length) : line });
    else if (turns.length) turns.at(-1).content += `\n${line}`;
    else throw new Error("An interview's first line must begin with “Clinician:” or “Patient:”.");
  }
  return turns.map(({ role, content }) => ({ role, content: content.trim() }));
}

/** Asks whose side each other speaker is on, and notes it in `chosen`. `update` takes the interview as it stands. */
export function otherSpeakers(chosen) {
  const element = h("div.speakers");
  let shown;
  const question = (label) => {
    const side = select(CHOICES, sideOf(label, chosen));
    side.required = true;
    side.addEventListener("change", () => (chosen[`${label}:`] = side.value));
    return field(`Who is “${label}”?`, side);
  };
  const update = (text) => {
    const labels = text.split("\n").map((line) => LABEL.exec(line)?.[1]);
    const others = [...new Set(labels.filter((label) => label && !sideIn(SIDES, label)))];
    if (shown === (shown = others.join("\n"))) return;
    const hint = "Another speaker gets a turn of their own, with their name. Other lines go on with the turn before.";
    fill(element, others.map(question), others.length > 0 && h("p.hint", hint));
  };
  return { element, update };
}
