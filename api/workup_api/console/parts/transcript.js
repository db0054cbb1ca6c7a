// A case or a prompt, for reading; and an interview, to and from the lines that a person types.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";

const SPEAKER = /^\s*(clinician|doctor|assistant|patient|user)\s*:\s*/i;
const textOf = ({ content }) => (Array.isArray(content) ? content.map((part) => part.text).join("\n") : content);
const speaker = ({ role }) => ({ assistant: "Clinician", user: "Patient" })[role] ?? words(role);

/** `given` is text or messages. `name` labels a message, by its role unless told otherwise. */
export function transcript(given, name = ({ role }) => words(role)) {
  if (typeof given === "string") return h("div.document", h("p", { dir: "auto" }, given.trim()));
  const turn = (message) => h("div", h("dt", name(message)), h("dd", h("p", { dir: "auto" }, textOf(message)?.trim())));
  return h("div.document", h("dl", given.map(turn)));
}

/** A case, or the messages that its first stage was given, without the stage's instructions. */
export function caseText(given) {
  if (typeof given === "string") return transcript(given);
  const turns = given.filter(({ role }) => role === "user" || role === "assistant");
  if (turns.length !== 1) return transcript(turns, speaker);
  // A stage's template gets an interview as one text, with a role before each turn.
  const text = textOf(turns[0]) ?? "";
  return /^(assistant|user): /.test(text) ? transcript(readInterview(text), speaker) : transcript(text);
}

export const writeInterview = (turns) => turns.map((turn) => `${speaker(turn)}: ${textOf(turn)}`).join("\n");

/** A line that names no speaker goes on with the turn before it. */
export function readInterview(text) {
  const turns = [];
  for (const line of text.trim().split("\n")) {
    const [prefix, name] = SPEAKER.exec(line) ?? [];
    if (name)
      turns.push({ role: /patient|user/i.test(name) ? "user" : "assistant", content: line.slice(prefix.length) });
    else if (turns.length) turns.at(-1).content += `\n${line}`;
    else throw new Error("An interview's first line must begin with “Clinician:” or “Patient:”.");
  }
  return turns.map(({ role, content }) => ({ role, content: content.trim() }));
}
