// Says how a job or a work-up stands. An output that is incomplete is never called a plain success.

import { words } from "../core/format.js";
import { closedEarly, cutShort, jobsOf } from "../core/stages.js";
import { note, pill } from "./widgets.js";

const TONES = { succeeded: "good", failed: "bad", running: "busy" };
const skipped = (run) => run.error?.code === "upstream_failed";

export function toneOf(run) {
  const incomplete = run.status === "succeeded" && jobsOf(run).some((job) => closedEarly(job) || cutShort(job));
  return incomplete ? "warn" : (TONES[run.status] ?? "plain");
}

export function nameOf(run) {
  if (toneOf(run) === "warn") return jobsOf(run).some(closedEarly) ? "Closed early" : "Cut short";
  return skipped(run) ? "Not run" : words(run.status);
}

export const statusPill = (run) => pill(toneOf(run), nameOf(run));

/** What a reader must know before the output, or in its place. */
export function caveat(job) {
  if (job.text_state === "erased") return note("plain", "Erased.", "The text is gone. The receipt stays.");
  if (job.text_state === "expired") return note("plain", "Expired.", "The text was kept for its time, and is gone.");
  if (skipped(job)) return note("plain", "Not run.", job.error.message);
  if (job.status === "cancelled") return note("plain", "No output.", job.error?.message);
  if (job.status === "failed") return note("bad", "This stage failed.", `${job.error.message} (${job.error.code})`);
  if (closedEarly(job)) {
    return note(
      "warn",
      "Closed early.",
      "The model ran out of tokens, and Workup closed the output. It is incomplete.",
    );
  }
  if (cutShort(job)) return note("warn", "Cut short.", "The model ran out of tokens before it had finished.");
  return null;
}
