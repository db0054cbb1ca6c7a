// Whose words a quote holds, or which letter's. Words from a question never stand without the patient's answer.

import { h } from "../core/dom.js";
import { placesOf } from "./quotes.js";

export const SPEAKERS = { patient: "Patient", model: "Model's question", interviewer: "Clinician" };

export const fileOf = ({ file, attachment }) => file ?? `attachment ${attachment}`;

/** Of a place. Nothing for a case that is plain text. */
export const originOf = (place) =>
  place.attachment ? [h("bdi", fileOf(place)), place.page && `, page ${place.page}`] : SPEAKERS[place.speaker];

/** To stand beside the quote. Its first place is in a question only if all of them are, and each has its own answer. */
export function originNote(quote) {
  const [first] = placesOf(quote);
  if (!first || !originOf(first)) return null;
  if (!first.answer) return h("small.origin", " ", originOf(first));
  const distinct = new Map(placesOf(quote).map((place) => [`${place.speaker} ${place.answer}`, place]));
  const answered = (place) =>
    h("small.origin.answered", " ", originOf(place), ". The patient answered: ", h("b", h("bdi", place.answer)));
  return [...distinct.values()].map(answered);
}
