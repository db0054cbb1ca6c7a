// Identifies and names a work-up's jobs. A stage may have one job, one for each question or item, or none.

import { formatList } from "./format.js";

/**
 * Identifies a job's position in its work-up, and stays the same after an amendment or a resume. It also accepts a
 * draft or an event about the job.
 */
export const jobKey = ({ stage, index, turn }) =>
  turn ? `${stage} turn ${turn}` : Number.isInteger(index) ? `${stage} item ${index}` : stage;

export const isFanOutItem = ({ index }) => Number.isInteger(index);

/** The second argument's `title` function returns a stage's title. */
export function jobTitle(job, { title }) {
  if (job.turn) return `${title(job.stage)} (question ${job.turn})`;
  return isFanOutItem(job) ? `${title(job.stage)} (item ${job.index + 1})` : title(job.stage);
}

/** Lists some of a work-up's jobs in a phrase. A stage is named once if all of its jobs are included. */
export function jobTitles(some, all, config) {
  const keys = new Set(some.map(jobKey));
  const isWhole = (stage) => all.every((job) => job.stage !== stage || keys.has(jobKey(job)));
  const isAlone = some.length === 1;
  return formatList(
    new Set(some.map((job) => (!isAlone && isWhole(job.stage) ? config.title(job.stage) : jobTitle(job, config)))),
  );
}

/** The job whose status represents its whole stage. */
export function representativeJob(jobs) {
  const first = (status) => jobs.find((job) => job.status === status);
  const unsigned = jobs.find((job) => job.held.length && !job.signatures.length);
  return first("failed") ?? first("running") ?? first("queued") ?? first("cancelled") ?? unsigned ?? jobs.at(-1);
}
