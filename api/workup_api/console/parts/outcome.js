// Says how a job or a work-up stands. An output that is incomplete is never called a plain success.

import { h } from "../core/dom.js";
import { listed, words } from "../core/format.js";
import { isWaiting, whyItWaits } from "../core/review.js";
import { altered, closedEarly, cutShort, cutValues, jobsOf } from "../core/stages.js";
import { idLink, note, pill } from "./widgets.js";

const TONES = { succeeded: "good", failed: "bad", running: "busy" };
const skipped = (run) => ["upstream_failed", "held_for_review"].includes(run.error?.code);
const REVIEWED = { needed: "Needs review", lapsed: "Never reviewed", superseded: "Superseded" };
const reviewed = (run) => REVIEWED[run.superseded_by ? "superseded" : run.review?.state];

export function toneOf(run) {
  if (run.status === "succeeded" && jobsOf(run).some(altered)) return "bad";
  if (run.status === "succeeded" && reviewed(run)) return isWaiting(run) ? "warn" : "plain";
  const incomplete = run.status === "succeeded" && jobsOf(run).some((job) => closedEarly(job) || cutShort(job));
  return incomplete ? "warn" : (TONES[run.status] ?? "plain");
}

export function nameOf(run) {
  if (run.status === "succeeded" && toneOf(run) === "bad") return "Text altered";
  if (run.status === "succeeded" && reviewed(run)) return reviewed(run);
  if (toneOf(run) === "warn") return jobsOf(run).some(closedEarly) ? "Closed early" : "Cut short";
  return skipped(run) ? "Not run" : words(run.status);
}

export const statusPill = (run) => [
  pill(toneOf(run), nameOf(run)),
  jobsOf(run).some((job) => cutValues(job).length) && h("mark.flag.warn", "Value cut"),
  run.review?.state === "signed" && h("mark.flag.good", "Signed"),
];

/** Why a job failed. Its message goes with its text, and its code stays. */
export const reasonOf = ({ error, text_state }) => (text_state === "kept" ? error.message : `${words(error.code)}.`);

/** What a reader must know before the output, or in its place. */
export const caveats = (job) => [
  ending(job),
  job.amended_by && note("plain", `Amended by ${job.amended_by}.`, h("bdi", job.reason), job.amends && replaced(job)),
  cutNote(cutValues(job)),
];

const replaced = (job) => h("span.link", " ", h("a", { href: `#/jobs/${job.amends}` }, "See what it replaces."));

/** Where a work-up stands with its reviewers. */
export function reviewNotes(run) {
  if (run.superseded_by) return note("plain", "Superseded.", "See the amendment ", idLink("jobs", run.superseded_by), ".");
  const { state, signatures } = run.review ?? {};
  const signers = signatures?.length > 0 && listed(new Set(signatures.map(({ by }) => by)));
  const onward = run.continued_by && [" It goes on in work-up ", idLink("workups", run.continued_by), "."];
  const notes = {
    needed: () => note("warn", "It waits for a reviewer,", `since ${whyItWaits(run)}.`),
    signed: () => note("good", `Signed by ${signers}.`, onward),
    partly_signed: () => note("plain", `Its first stages are signed by ${signers}.`, "The later ones are not.", onward),
    amended: () => note("plain", "Amended, and not signed.", onward),
    superseded: () => note("warn", "Superseded.", "A reviewer has amended it.", onward),
    lapsed: () => note("plain", "Never reviewed.", "Its text went while it waited."),
    skipped: () => note("plain", "Review was skipped,", "as it is in a comparison.", onward),
  };
  return notes[state]?.() ?? (onward && note("plain", "Resumed.", onward));
}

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
