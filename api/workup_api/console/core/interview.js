// An interview, to and from the lines that a person types or pastes.
//
// The model knows two sides. Any other speaker gets a turn on the side that the form shows, with their name before it.

import { isModelsQuestion, MODEL } from "./conversation.js";
import { words } from "./format.js";
import { textOf } from "./media.js";

const CLINICIAN = "clinician|doctor|dr\\.?|physician|assistant";
const PATIENT = "patient|pt\\.?|user";
const STAFF = "dr|doctor|nurse|rn|midwife|paramedic|resident|surgeon|therapist";
const FAMILY = "mother|father|mum|mom|dad|parent|wife|husband|partner|son|daughter|carer|caregiver";
// A copied interview keeps this label, so that no question of the model's turns into a clinician's.
const MODELS_QUESTION = "Model's question";
const pattern = (source) => new RegExp(source, "iu");
const SIDES = { assistant: pattern(`^(${CLINICIAN}|${MODELS_QUESTION})$`), user: pattern(`^(${PATIENT})$`) };
const LIKELY = { assistant: pattern(`^(${STAFF})\\b`), user: pattern(`^(${FAMILY})\\b`) };
const PERSON = `${CLINICIAN}|${PATIENT}|${STAFF}|${FAMILY}|interpreter|speaker`;
const NAMES_A_PERSON = pattern(`\\b(${PERSON})\\b`);

// What transcripts put around a speaker's name. A time and a remark are kept in the turn's text, and the rest is layout.
const LAYOUT = String.raw`(?:[\s\p{Cf}*_#>•·–—+-]|\d{1,4}[.)]\s)*`;
const CLOCK = String.raw`\d{1,2}(?::\d\d){1,2}(?:[.,]\d+)?(?: ?[ap]m\b)?`;
const REMARK = String.raw`(?:[(（][^()（）]*[)）]|\[[^\[\]]*\]|(?:[\d/.-]{8,10},? )?${CLOCK})`;
const BEFORE = `^${LAYOUT}(?:(?<before>${REMARK})${LAYOUT})?`;
const AFTER = String.raw`[\s\p{Cf}*_]*(?:(?<after>${REMARK}(?: ?${REMARK})?)[\s*_]*)?`;
const WORD = String.raw`[\p{L}\p{M}\d.,'’/&#_-]`;
const NAME = String.raw`(?<name>\p{L}${WORD}*?(?: ${WORD}+?){0,7}?)`;
// Neither a time nor a web address has this colon.
const COLON = String.raw`[:：](?!//|(?<=\d:)\d)(?:[*_]+(?=\s|$)|\*\*)?`;
const BARE = `(?<name>${PERSON}|speaker \\d+)`;
// As in "[doctor] Hello", and WebVTT's "<v Doctor>Hello".
const bracketed = (name) =>
  `^${LAYOUT}(?:(?<before>(?=.?\\d)${REMARK})${LAYOUT})?(?:\\[|<v )${name}[\\]>]${AFTER}(?:${COLON})?`;
const LABELS = [
  bracketed(BARE),
  `${BEFORE}${NAME}${AFTER}${COLON}`,
  bracketed(NAME),
  // As in "Patient - Hello", and a name on a line of its own.
  `${BEFORE}${BARE}${AFTER}(?:[–—]|(?<=\\s)-\\s|$)`,
].map(pattern);
// It bounds the search in a long line.
const LONGEST_LABEL = 120;
// A second speaker on one line, as in "Doctor: Any fever? Patient: No."
const BREAKS = pattern(String.raw`[\n\u2028\u2029]|(?<=[?!]|\D\.) (?=\**(?:${CLINICIAN}|${PATIENT})\**:)`);

export const speakerOf = ({ role, name }) =>
  isModelsQuestion({ role, name })
    ? MODELS_QUESTION
    : `${{ assistant: "Clinician", user: "Patient" }[role] ?? words(role)}${name ? ` (${name})` : ""}`;
export const writeInterview = (turns) =>
  turns.map((turn) => `${speakerOf(isModelsQuestion(turn) ? turn : { role: turn.role })}: ${textOf(turn)}`).join("\n");

const sideIn = (patterns, name) => Object.keys(patterns).find((role) => patterns[role].test(name));
/** "assistant", "user", "none" for a label that is no speaker, or "" until that has been chosen. */
export const sideOf = (name, chosen) => chosen[`${name}:`] ?? sideIn(LIKELY, name) ?? "";

/** The `name` that a line begins with, and what is `said` without it. */
function labelOf(line) {
  for (const label of LABELS) {
    const { 0: whole, groups: { name, before, after } = {} } = label.exec(line.slice(0, LONGEST_LABEL)) ?? {};
    // More than three words before a colon are a sentence, unless they name a person.
    if (name && (name.split(" ").length <= 3 || NAMES_A_PERSON.test(name)))
      return { name, said: [before, after, line.slice(whole.length).trimStart()].filter(Boolean).join(" ") };
  }
  return {};
}

/**
 * The `turns`, and the `others`: the labels whose side `chosen` has to give. A line that names no speaker goes on with
 * the turn before it. A turn whose side is not known has the role "".
 */
export function readInterview(text, chosen) {
  const [turns, others] = [[], new Set()];
  for (const line of text.trim() ? text.trim().split(BREAKS) : []) {
    const { name, said } = labelOf(line);
    const known = name && sideIn(SIDES, name);
    if (name && !known) others.add(name);
    const role = name ? (known ?? sideOf(name, chosen)) : "none";
    const named = name?.toLowerCase() === MODELS_QUESTION.toLowerCase() && { name: MODEL };
    if (role !== "none") turns.push({ role, ...named, content: known ? said : line });
    else if (turns.length) turns.at(-1).content += `\n${line}`;
    else turns.push({ role: "", content: line });
  }
  return { turns: turns.map((turn) => ({ ...turn, content: turn.content.trim() })), others: [...others] };
}
