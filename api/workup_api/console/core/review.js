// What waits for a reviewer, and what a work-up's history says about its review.

import { get } from "./api.js";
import { shownName } from "./names.js";
import { isKept } from "./stages.js";
import { isItem, keyOf } from "./steps.js";

const REASONS = {
  always: (title) => `${title} always needs review.`,
  doubtful: (title) => `${title} has a doubtful value.`,
  cut: (title) => `${title} was cut short.`,
  condition: (title) => `${title} meets its condition for review.`,
  amended: () => "A correction needs a signature.",
};

export const isWaiting = (workup) => workup.status === "needs_review";
/** From review. One that was cancelled while it waited for input has a stage left to run, and no hold before that. */
export function isWithdrawn({ status, jobs, stages, remaining }) {
  if (status !== "cancelled" || !jobs.every((job) => job.status === "succeeded" && isKept(job))) return false;
  const isHeld = (job) => job.held.length > 0 && !job.signatures.length && !remaining.includes(job.stage);
  return jobs.some(isHeld) || !stages.some((stage) => remaining.includes(stage));
}
export const whyItWaits = ({ waiting_for: { stage, reasons } }, config) =>
  reasons.map((reason) => REASONS[reason](config.title(stage))).join(" ");
export const signersOf = ({ signatures }) => [...new Set(signatures.map(({ by }) => by))].map(shownName);

/** The jobs that have an output. A fan-out counts only as a whole. */
export function outputsOf({ jobs }) {
  const partial = new Set(jobs.filter((job) => isItem(job) && job.status !== "succeeded").map(({ stage }) => stage));
  return jobs.filter((job) => job.status === "succeeded" && !partial.has(job.stage));
}
/** The hashes that name those outputs in an amendment or a signature. */
export const seenOf = (workup) => outputsOf(workup).map((job) => job.receipt.output_sha256);

export const isTrial = (workup) => workup.review?.state === "skipped";
export const canReject = (workup) =>
  !workup.replay_of && !isTrial(workup) && workup.status !== "rejected" && workup.jobs.every(isKept);
/** Whether its outputs can be corrected and signed, now or once it has stopped running. */
export const canReview = (workup) =>
  canReject(workup) && outputsOf(workup).every((job) => job.result && !job.superseded_by);

/** Amendment events whose text was dropped when their stage ran again, unless it has been corrected or signed since. */
export function replacedCorrections({ history, jobs }) {
  const amendments = history.filter(({ kind, turn }) => kind === "amendment" && !turn);
  const latest = new Map(amendments.map((event) => [keyOf(event), event]));
  const isSettled = (event) =>
    jobs.some((job) => keyOf(job) === keyOf(event) && (job.id === event.job_id || job.signatures.length > 0));
  return [...latest.values()].filter((event) => !isSettled(event));
}

/** At least so many, oldest first, if there are that many. `more` says that others may wait behind them. */
export async function loadWaiting(wanted, signal) {
  const items = [];
  let cursor = "";
  while (cursor !== null && items.length < wanted) {
    const page = await get(`v1/workups?review=needed&limit=50&cursor=${cursor}`, signal);
    items.push(...page.items);
    cursor = page.next_cursor;
  }
  return { items: items.filter(isWaiting), more: cursor !== null };
}

/** The path of the work-up that follows this one in the review queue, or else of the oldest, or else of the queue. */
export async function pathAfter(workup) {
  const { items } = await loadWaiting(50);
  const next = items[items.findIndex(({ id }) => id === workup.id) + 1] ?? items.find(({ id }) => id !== workup.id);
  return next ? `/workups/${next.id}` : "/review";
}
