// Labels a quote with its speaker or its letter. A quote from a question is always shown with the patient's answer.

import { h } from "../core/dom.js";
import { occurrencesOf } from "./quotes.js";

export const SPEAKERS = { patient: "Patient", model: "Model's question", interviewer: "Clinician" };

export const fileLabel = ({ file, attachment }) => file ?? `attachment ${attachment}`;

/** The speaker or the file of one occurrence of a quote. Undefined if the case is plain text. */
export const originLabel = (place) =>
  place.attachment ? [h("bdi", fileLabel(place)), place.page && `, page ${place.page}`] : SPEAKERS[place.speaker];

/** The label beside a quote. The first occurrence is in a question only if all are, and then each answer is shown. */
export function quoteAttribution(quote) {
  const [first] = occurrencesOf(quote);
  if (!first || !originLabel(first)) return null;
  if (!first.answer) return h("small.origin", " ", originLabel(first));
  const distinct = new Map(occurrencesOf(quote).map((place) => [`${place.speaker} ${place.answer}`, place]));
  const answered = (place) =>
    h("small.origin.answered", " ", originLabel(place), ". The patient answered: ", h("b", h("bdi", place.answer)));
  return [...distinct.values()].map(answered);
}
