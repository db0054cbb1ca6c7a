// What the installation says of its stages, and what a job's status means.

import { get } from "./api.js";

export const STATUSES = ["waiting", "queued", "running", "succeeded", "failed", "cancelled"];
export const hasEnded = ({ status }) => ["succeeded", "failed", "cancelled"].includes(status);
export const closedEarly = (job) => job.finish_reason === "closed_early";
export const cutShort = (job) => job.finish_reason === "length";
/** JSON Pointers of the values that a length limit ended. */
export const cutValues = (job) => job.result?.cut ?? [];
export const altered = (job) => job.status === "succeeded" && job.error?.code === "text_altered";
export const isKept = (job) => job.text_state === "kept";
/** A job's page and a work-up's show the same things, for one job or for several. */
export const jobsOf = (run) => run.jobs ?? [run];
export const pathOf = (run) => `${run.jobs ? "workups" : "jobs"}/${run.id}`;
export const nounOf = (run) => (run.jobs ? "work-up" : "job");

/** /v1/stages, with `find` and `title`, which also know a stage that is no longer in the stage file. */
export async function loadLineup(signal) {
  const lineup = await get("v1/stages", signal);
  const find = (name) => lineup.stages.find((stage) => stage.name === name);
  return { ...lineup, find, title: (name) => find(name)?.title ?? (name === "base" ? "Base model" : name) };
}
