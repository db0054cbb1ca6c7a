// The review queue, and the review state that follows from a work-up's jobs and history.

import { getJson } from "./api.js";
import { displayName } from "./display-names.js";
import { hasText } from "./runs.js";
import { isFanOutItem, jobKey } from "./stage-jobs.js";

const HOLD_REASONS = {
  always: (title) => `${title} always needs review.`,
  doubtful: (title) => `${title} has a low-confidence value.`,
  cut: (title) => `${title} was cut short.`,
  condition: (title) => `${title} meets its condition for review.`,
  amended: () => "An amendment needs a signature.",
};

export const awaitsReview = (workup) => workup.status === "needs_review";
/**
 * Whether it was cancelled while it waited for review. A work-up that was cancelled while it waited for input differs:
 * it has a stage left to run, and no unsigned hold before that stage.
 */
export function isWithdrawn({ status, jobs, stages, remaining }) {
  if (status !== "cancelled" || !jobs.every((job) => job.status === "succeeded" && hasText(job))) return false;
  const isHeld = (job) => job.held.length > 0 && !job.signatures.length && !remaining.includes(job.stage);
  return jobs.some(isHeld) || !stages.some((stage) => remaining.includes(stage));
}
export const describeHoldReasons = ({ waiting_for: { stage, reasons } }, config) =>
  reasons.map((reason) => HOLD_REASONS[reason](config.title(stage))).join(" ");
export const signersOf = ({ signatures }) => [...new Set(signatures.map(({ by }) => by))].map(displayName);

/** The jobs that have an output. A fan-out's jobs are included only if all of them succeeded. */
export function jobsWithOutput({ jobs }) {
  const partial = new Set(
    jobs.filter((job) => isFanOutItem(job) && job.status !== "succeeded").map(({ stage }) => stage),
  );
  return jobs.filter((job) => job.status === "succeeded" && !partial.has(job.stage));
}
/** The `seen` field of an amendment or a signature: the hashes of the outputs that the reviewer read. */
export const outputHashes = (workup) => jobsWithOutput(workup).map((job) => job.receipt.output_sha256);

export const skippedReview = (workup) => workup.review?.state === "skipped";
export const canReject = (workup) =>
  !workup.replay_of && !skippedReview(workup) && workup.status !== "rejected" && workup.jobs.every(hasText);
/** Whether its outputs can be amended and signed, now or once it has stopped running. */
export const canReview = (workup) =>
  canReject(workup) && jobsWithOutput(workup).every((job) => job.result && !job.superseded_by);

/** Amendment events whose text was dropped when their stage ran again, unless it was amended or signed since. */
export function replacedAmendments({ history, jobs }) {
  const amendments = history.filter(({ kind, turn }) => kind === "amendment" && !turn);
  const latest = new Map(amendments.map((event) => [jobKey(event), event]));
  const isSettled = (event) =>
    jobs.some((job) => jobKey(job) === jobKey(event) && (job.id === event.job_id || job.signatures.length > 0));
  return [...latest.values()].filter((event) => !isSettled(event));
}

/** Loads at least `wanted` waiting work-ups if there are that many, oldest first. `more` is true if others may wait. */
export async function loadReviewQueue(wanted, signal) {
  const items = [];
  let cursor = "";
  while (cursor !== null && items.length < wanted) {
    const page = await getJson(`v1/workups?review=needed&limit=50&cursor=${cursor}`, signal);
    items.push(...page.items);
    cursor = page.next_cursor;
  }
  return { items: items.filter(awaitsReview), more: cursor !== null };
}

/** The path of the next work-up in the review queue. It wraps around to the oldest, and then to the queue's page. */
export async function nextReviewPath(workup) {
  const { items } = await loadReviewQueue(50);
  const next = items[items.findIndex(({ id }) => id === workup.id) + 1] ?? items.find(({ id }) => id !== workup.id);
  return next ? `/workups/${next.id}` : "/review";
}
