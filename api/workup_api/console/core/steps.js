// A stage has one job, or one for each question or item, or none. These tell a work-up's jobs apart, and name them.

import { listed } from "./format.js";

/** Of a job, or of a draft or an event about one. It stays the same when the job is amended or runs again. */
export const keyOf = ({ stage, index, turn }) =>
  turn ? `${stage} turn ${turn}` : Number.isInteger(index) ? `${stage} item ${index}` : stage;

export const isItem = ({ index }) => Number.isInteger(index);

/** `title` gives a stage's. */
export function titleOf(job, { title }) {
  if (job.turn) return `${title(job.stage)} (question ${job.turn})`;
  return isItem(job) ? `${title(job.stage)} (item ${job.index + 1})` : title(job.stage);
}

/** Some of a work-up's jobs as a phrase. A stage is named once if all of its jobs are among them. */
export function titlesOf(some, all, config) {
  const keys = new Set(some.map(keyOf));
  const isWhole = (stage) => all.every((job) => job.stage !== stage || keys.has(keyOf(job)));
  const isAlone = some.length === 1;
  return listed(
    new Set(some.map((job) => (!isAlone && isWhole(job.stage) ? config.title(job.stage) : titleOf(job, config)))),
  );
}

/** The job whose status stands for its whole stage. */
export function leadingJob(jobs) {
  const first = (status) => jobs.find((job) => job.status === status);
  const unsigned = jobs.find((job) => job.held.length && !job.signatures.length);
  return first("failed") ?? first("running") ?? first("queued") ?? first("cancelled") ?? unsigned ?? jobs.at(-1);
}
