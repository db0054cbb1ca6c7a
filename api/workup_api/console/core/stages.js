// What the installation says of its stages, and what a job's status means.

import { get } from "./api.js";

export const JOB_STATUSES = ["waiting", "queued", "running", "succeeded", "failed", "cancelled"];
export const WORKUP_STATUSES = [
  "queued",
  "running",
  "needs_input",
  "needs_review",
  "succeeded",
  "failed",
  "cancelled",
  "rejected",
];
/** Whether nothing more will happen unless a person acts. That includes a wait for review or input. */
export const hasEnded = ({ status }) => !["waiting", "queued", "running"].includes(status);
export const closedEarly = (job) => job.finish_reason === "closed_early";
export const cutShort = (job) => job.finish_reason === "length";
/** JSON Pointers of the values that a length limit ended. */
export const cutValues = (job) => job.result?.cut ?? [];
export const altered = (job) => job.status === "succeeded" && job.error?.code === "text_altered";
export const isKept = (job) => job.text_state === "kept";
/** A job's page and a work-up's show the same things, for one job or for several. */
export const jobsOf = (run) => run.jobs ?? [run];
/** Each stage that was asked for, as `{stage, jobs}`. It has none until it can run, and none if it was skipped. */
export const stepsOf = (run) =>
  (run.stages ?? [run.stage]).map((stage) => ({ stage, jobs: jobsOf(run).filter((job) => job.stage === stage) }));
/** A resume changes what a work-up was asked. */
export const resumeCount = (run) => run.history?.filter(({ kind }) => kind === "resume").length ?? 0;
export const pathOf = (run) => `${run.jobs ? "workups" : "jobs"}/${run.id}`;
export const nounOf = (run) => (run.jobs ? "work-up" : "job");

/**
 * /v1/stages, with `find` and `title`, which also know a stage that is no longer in the stage file.
 * It is the live release's unless one is named. With a named chain, that is its `chain`, and `chainName` is set.
 */
export async function loadStageConfig(signal, { release, chain } = {}) {
  const config = await get(`v1/stages${release ? `?release=${encodeURIComponent(release)}` : ""}`, signal);
  if (chain && Object.hasOwn(config.chains, chain))
    Object.assign(config, { chain: config.chains[chain], chainName: chain });
  const find = (name) => config.stages.find((stage) => stage.name === name);
  return { ...config, find, title: (name) => find(name)?.title ?? (name === "base" ? "Base model" : name) };
}

/** The stages as a run had them. A release may be missing after a restore, and the live one's titles then serve. */
export const stageConfigOf = (run, signal) =>
  loadStageConfig(signal, run).catch((error) =>
    error.status === 404 ? loadStageConfig(signal) : Promise.reject(error),
  );
