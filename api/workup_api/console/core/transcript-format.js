// Converts between an interview's messages and the transcript that a person types or pastes.
//
// The model knows only two roles. Any other speaker gets the role that is chosen in the form, and their name stays at
// the start of their turn.

import { isModelQuestion, MODEL_SPEAKER } from "./conversation.js";
import { humanize } from "./format.js";
import { textOf } from "./media.js";

const CLINICIAN = "clinician|doctor|dr\\.?|physician|assistant";
const PATIENT = "patient|pt\\.?|user";
const STAFF = "dr|doctor|nurse|rn|midwife|paramedic|resident|surgeon|therapist";
const FAMILY = "mother|father|mum|mom|dad|parent|wife|husband|partner|son|daughter|carer|caregiver";
// A copied interview keeps this label, so that the model's questions are not attributed to a clinician.
const MODEL_QUESTION_LABEL = "Model's question";
const pattern = (source) => new RegExp(source, "iu");
const KNOWN_ROLES = { assistant: pattern(`^(${CLINICIAN}|${MODEL_QUESTION_LABEL})$`), user: pattern(`^(${PATIENT})$`) };
const LIKELY_ROLES = { assistant: pattern(`^(${STAFF})\\b`), user: pattern(`^(${FAMILY})\\b`) };
const PERSON = `${CLINICIAN}|${PATIENT}|${STAFF}|${FAMILY}|interpreter|speaker`;
const NAMES_A_PERSON = pattern(`\\b(${PERSON})\\b`);

// What transcripts put around a speaker's name. A timestamp or a remark stays in the turn's text. Layout is dropped.
const LAYOUT = String.raw`(?:[\s\p{Cf}*_#>•·–—+-]|\d{1,4}[.)]\s)*`;
const TIMESTAMP = String.raw`\d{1,2}(?::\d\d){1,2}(?:[.,]\d+)?(?: ?[ap]m\b)?`;
const REMARK = String.raw`(?:[(（][^()（）]*[)）]|\[[^\[\]]*\]|(?:[\d/.-]{8,10},? )?${TIMESTAMP})`;
const BEFORE = `^${LAYOUT}(?:(?<before>${REMARK})${LAYOUT})?`;
const AFTER = String.raw`[\s\p{Cf}*_]*(?:(?<after>${REMARK}(?: ?${REMARK})?)[\s*_]*)?`;
const WORD = String.raw`[\p{L}\p{M}\d.,'’/&#_-]`;
const NAME = String.raw`(?<name>\p{L}${WORD}*?(?: ${WORD}+?){0,7}?)`;
// A colon that is not part of a time or a URL.
const COLON = String.raw`[:：](?!//|(?<=\d:)\d)(?:[*_]+(?=\s|$)|\*\*)?`;
const KNOWN_NAME = `(?<name>${PERSON}|speaker \\d+)`;
// As in "[doctor] Hello", and WebVTT's "<v Doctor>Hello".
const bracketed = (name) =>
  `^${LAYOUT}(?:(?<before>(?=.?\\d)${REMARK})${LAYOUT})?(?:\\[|<v )${name}[\\]>]${AFTER}(?:${COLON})?`;
const LABEL_PATTERNS = [
  bracketed(KNOWN_NAME),
  `${BEFORE}${NAME}${AFTER}${COLON}`,
  bracketed(NAME),
  // As in "Patient - Hello", and a name on a line of its own.
  `${BEFORE}${KNOWN_NAME}${AFTER}(?:[–—]|(?<=\\s)-\\s|$)`,
].map(pattern);
// Limits how much of a long line the patterns search.
const MAX_LABEL_LENGTH = 120;
// A second speaker on one line, as in "Doctor: Any fever? Patient: No."
const TURN_SEPARATOR = pattern(String.raw`[\n\u2028\u2029]|(?<=[?!]|\D\.) (?=\**(?:${CLINICIAN}|${PATIENT})\**:)`);

export const speakerLabel = ({ role, name }) =>
  isModelQuestion({ role, name })
    ? MODEL_QUESTION_LABEL
    : `${{ assistant: "Clinician", user: "Patient" }[role] ?? humanize(role)}${name ? ` (${name})` : ""}`;
export const formatTranscript = (turns) =>
  turns
    .map((turn) => `${speakerLabel(isModelQuestion(turn) ? turn : { role: turn.role })}: ${textOf(turn)}`)
    .join("\n");

const matchRole = (patterns, name) => Object.keys(patterns).find((role) => patterns[role].test(name));
/** The role of a speaker's label: "assistant", "user", "none" if it is not a speaker, or "" if it is not chosen yet. */
export const roleOfSpeaker = (name, chosen) => chosen[`${name}:`] ?? matchRole(LIKELY_ROLES, name) ?? "";

/** Splits a line into the speaker's `name` and what they `said`. */
function splitSpeakerLabel(line) {
  for (const label of LABEL_PATTERNS) {
    const { 0: whole, groups: { name, before, after } = {} } = label.exec(line.slice(0, MAX_LABEL_LENGTH)) ?? {};
    // More than three words before a colon are a sentence, unless they name a person.
    if (name && (name.split(" ").length <= 3 || NAMES_A_PERSON.test(name)))
      return { name, said: [before, after, line.slice(whole.length).trimStart()].filter(Boolean).join(" ") };
  }
  return {};
}

/**
 * Returns the `turns`, and `others`: the unrecognised speaker labels, whose roles come from `chosen`. A line without a
 * speaker continues the previous turn. A turn whose role is unknown has the role "".
 */
export function parseTranscript(text, chosen) {
  const [turns, others] = [[], new Set()];
  for (const line of text.trim() ? text.trim().split(TURN_SEPARATOR) : []) {
    const { name, said } = splitSpeakerLabel(line);
    const known = name && matchRole(KNOWN_ROLES, name);
    if (name && !known) others.add(name);
    const role = name ? (known ?? roleOfSpeaker(name, chosen)) : "none";
    const named = name?.toLowerCase() === MODEL_QUESTION_LABEL.toLowerCase() && { name: MODEL_SPEAKER };
    if (role !== "none") turns.push({ role, ...named, content: known ? said : line });
    else if (turns.length) turns.at(-1).content += `\n${line}`;
    else turns.push({ role: "", content: line });
  }
  return { turns: turns.map((turn) => ({ ...turn, content: turn.content.trim() })), others: [...others] };
}
