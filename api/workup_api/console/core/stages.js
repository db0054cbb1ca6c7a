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

/**
 * /v1/stages, with `find` and `title`, which also know a stage that is no longer in the stage file.
 * It is the live release's unless one is named. With a named chain, that is its `chain`, and `chainName` is set.
 */
export async function loadLineup(signal, { release, chain } = {}) {
  const lineup = await get(`v1/stages${release ? `?release=${encodeURIComponent(release)}` : ""}`, signal);
  if (chain && Object.hasOwn(lineup.chains, chain))
    Object.assign(lineup, { chain: lineup.chains[chain], chainName: chain });
  const find = (name) => lineup.stages.find((stage) => stage.name === name);
  return { ...lineup, find, title: (name) => find(name)?.title ?? (name === "base" ? "Base model" : name) };
}

/** The stages as a run had them. A release may be missing after a restore, and the live one's titles then serve. */
export const lineupOf = (run, signal) =>
  loadLineup(signal, run).catch((error) => (error.status === 404 ? loadLineup(signal) : Promise.reject(error)));
