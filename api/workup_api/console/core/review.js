// What waits for a reviewer, and the words for it.

import { get } from "./api.js";
import { listed } from "./format.js";

const REASONS = {
  always: "its stage always asks for review",
  doubtful: "a value is doubtful",
  cut: "a value was cut",
  amended: "an amendment needs a signature",
};

export const isWaiting = (run) => run.review?.state === "needed";
export const whyItWaits = ({ review }) => listed(review.reasons.map((reason) => REASONS[reason]));
export const waitingSince = ({ jobs }) => jobs.at(-1).finished_at;
export const signersOf = (job) => [...new Set(job.signatures.map(({ by }) => by))];

/** At least so many, oldest first, if there are that many. `more` says that others may wait behind them. */
export async function loadWaiting(wanted, signal) {
  const items = [];
  let cursor = "";
  while (cursor !== null && items.length < wanted) {
    const page = await get(`v1/workups?review=needed&limit=50&cursor=${cursor}`, signal);
    items.push(...page.items);
    cursor = page.next_cursor;
  }
  return { items, more: cursor !== null };
}

/** The path of the one that has waited next longest after this one, or else of the oldest, or else of the list. */
export async function pathAfter(run) {
  const others = (await loadWaiting(50)).items.filter(({ id }) => id !== run.id);
  const next = others.find(({ created_at }) => new Date(created_at) > new Date(run.created_at)) ?? others[0];
  return next ? `/review/${next.id}` : "/review";
}
