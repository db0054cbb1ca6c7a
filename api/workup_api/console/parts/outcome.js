// Says how a job or a work-up stands. An output that is incomplete is never called a plain success.

import { h } from "../core/dom.js";
import { words } from "../core/format.js";
import { altered, closedEarly, cutShort, cutValues, jobsOf } from "../core/stages.js";
import { reword } from "../core/wording.js";
import { note, pill } from "./widgets.js";

const TONES = { succeeded: "good", failed: "bad", running: "busy" };
const skipped = (run) => run.error?.code === "upstream_failed";

export function toneOf(run) {
  if (run.status === "succeeded" && jobsOf(run).some(altered)) return "bad";
  const incomplete = run.status === "succeeded" && jobsOf(run).some((job) => closedEarly(job) || cutShort(job));
  return incomplete ? "warn" : (TONES[run.status] ?? "plain");
}

export function nameOf(run) {
  if (run.status === "succeeded" && toneOf(run) === "bad") return "Text altered";
  if (toneOf(run) === "warn") return jobsOf(run).some(closedEarly) ? "Closed early" : "Cut short";
  return skipped(run) ? "Not run" : words(run.status);
}

export const statusPill = (run) => [
  pill(toneOf(run), nameOf(run)),
  jobsOf(run).some((job) => cutValues(job).length) && h("mark.flag.warn", "Value cut"),
];

/** Why a job failed. Its message goes with its text, and its code stays. */
export const reasonOf = ({ error, text_state }) =>
  text_state === "kept" ? reword(error.message) : `${words(error.code)}.`;

/** What a reader must know before the output, or in its place. */
export const caveats = (job) => [ending(job), cutNote(cutValues(job))];

function ending(job) {
  const code = job.text_state === "kept" && ` (${job.error?.code})`;
  const failure = job.status === "failed" && note("bad", "This stage failed.", reasonOf(job), code);
  if (job.text_state === "erased") return [failure, note("plain", "Erased.", "The text is gone. The receipt stays.")];
  if (job.text_state === "expired") {
    return [failure, note("plain", "Expired.", "The text was kept for its time, and is gone.")];
  }
  if (skipped(job)) return note("plain", "Not run.", job.error.message);
  if (job.status === "cancelled") return note("plain", "No output.", job.error?.message);
  if (altered(job)) {
    const meaning = "It does not match the hash in its receipt, so it is not shown. Tell whoever runs this server.";
    return note("bad", "The stored output was changed after the model wrote it.", meaning);
  }
  if (closedEarly(job)) {
    const meaning = "The model ran out of tokens, and Workup closed the output. It is incomplete.";
    return note("warn", "Closed early.", meaning);
  }
  if (cutShort(job)) return note("warn", "Cut short.", "The model ran out of tokens before it had finished.");
  return failure;
}

function cutNote(pointers) {
  if (!pointers.length) return null;
  const places = pointers.map((pointer, place) => [
    place > 0 && ", ",
    pointer ? h("code", pointer) : "the whole output",
  ]);
  const meaning = " while the model would have gone on. A cut value can read as whole, as 12 does for 125.";
  const lead = pointers.length > 1 ? `${pointers.length} values were cut.` : "A value was cut.";
  return note("warn", lead, "A length limit in the schema ended ", places, meaning);
}
