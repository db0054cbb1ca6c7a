// Reads the state of a run. In the console, a run is either a job or a work-up, and only a work-up has `jobs`.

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
export const isTextAltered = (job) => job.status === "succeeded" && job.error?.code === "text_altered";
export const hasText = (job) => job.text_state === "kept";
/** A work-up's jobs, or a list of the one job, so that the same code can show both. */
export const jobsOf = (run) => run.jobs ?? [run];
/** The jobs that have an original to compare with. The jobs that a resume added to a replay have none. */
export const replayedJobs = (run) => jobsOf(run).filter((job) => job.replay);
/** `{stage, jobs}` for each requested stage. `jobs` is empty until the stage can run, and if it was skipped. */
export const jobsByStage = (run) =>
  (run.stages ?? [run.stage]).map((stage) => ({ stage, jobs: jobsOf(run).filter((job) => job.stage === stage) }));
/** A resume changes a work-up's request, so this count serves as the request's revision number. */
export const resumeCount = (run) => run.history?.filter(({ kind }) => kind === "resume").length ?? 0;
export const runPath = (run) => `${run.jobs ? "workups" : "jobs"}/${run.id}`;
export const runNoun = (run) => (run.jobs ? "work-up" : "job");
