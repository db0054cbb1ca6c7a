// Says how a job or a work-up stands. An output that is incomplete is never called a plain success.

import { awaitsFindings } from "../core/conversation.js";
import { h } from "../core/dom.js";
import { listed, moment, words } from "../core/format.js";
import { shownName } from "../core/names.js";
import { isWaiting, isWithdrawn, outputsOf, signersOf, whyItWaits } from "../core/review.js";
import { altered, closedEarly, cutShort, cutValues, hasEnded, jobsOf } from "../core/stages.js";
import { leadingJob, titlesOf } from "../core/steps.js";
import { idLink, note, pill } from "./widgets.js";

const TONES = {
  succeeded: "good",
  failed: "bad",
  running: "busy",
  needs_input: "warn",
  needs_review: "warn",
  rejected: "bad",
};
const skipped = (run) => run.error?.code === "upstream_failed";

function labelOf(run) {
  const has = (test) => jobsOf(run).some(test);
  if (run.status !== "succeeded") return [TONES[run.status] ?? "plain", skipped(run) ? "Not run" : words(run.status)];
  if (has(altered)) return ["bad", "Text altered"];
  if (run.superseded_by) return ["plain", "Replaced"];
  if (has(closedEarly)) return ["warn", "Closed early"];
  if (has(cutShort)) return ["warn", "Cut short"];
  return run.held?.length && !run.signatures.length ? ["warn", "Not signed"] : ["good", "Succeeded"];
}

export const toneOf = (run) => labelOf(run)[0];
export const nameOf = (run) => labelOf(run)[1];

/** `[tone, name]` for a whole stage of this work-up, as `stepsOf` gives it. */
export function stageLabel(workup, { stage, jobs }, config) {
  const { tone, name } = withoutJob(workup, stage, config);
  const isAwaited = workup.status === "needs_input" && workup.waiting_for.stage === stage;
  if (!jobs.length || isAwaited) return [tone, name];
  const job = leadingJob(jobs);
  // Every question so far has succeeded, but the interview was stopped before its end.
  return job.status === "succeeded" && job.turn && workup.remaining.includes(stage)
    ? ["plain", "Not finished"]
    : labelOf(job);
}

export const stagePill = (workup, step, config) => [
  pill(...stageLabel(workup, step, config)),
  step.jobs.every((job) => job.signatures.length) && h("mark.flag.good", "Signed"),
];

export const statusPill = (run) => [
  pill(...labelOf(run)),
  jobsOf(run).some((job) => cutValues(job).length) && h("mark.flag.warn", "Value cut"),
  (run.review?.state === "signed" || run.signatures?.length > 0) && h("mark.flag.good", "Signed"),
  run.review?.state === "partly_signed" && h("mark.flag.plain", "Partly signed"),
  run.delivery?.state === "failed" && h("mark.flag.bad", "Not delivered"),
];

/** `{tone, name, why}` for a stage of this work-up that has no job. */
export function withoutJob(workup, stage, config) {
  const state = (name, why, tone = "plain") => ({ tone, name, why });
  const awaited = workup.waiting_for?.stage;
  if (workup.skipped.includes(stage)) return state("Skipped", whySkipped(config.find(stage)));
  if (isWaiting(workup)) return state("Waiting", `Runs once ${config.title(awaited)} is signed.`);
  if (awaited === stage) return state("Needs input", "Waits for its findings.", "warn");
  if (awaited || !hasEnded(workup)) return state("Waiting", "Waits for the stage before it.");
  return state("Not run", "The work-up stopped before this stage.");
}

function whySkipped({ interview, when, for_each } = {}) {
  const causes = [
    interview && "the case is a finished transcript",
    when && `its condition is false: ${when}`,
    for_each && `its list is empty: ${for_each}`,
  ].filter(Boolean);
  return causes.length ? `${causes.join(", or ").replace(/^./, (letter) => letter.toUpperCase())}.` : "";
}

/** Why a job failed. Its message goes with its text, and its code stays. */
export const reasonOf = ({ error, text_state }) => (text_state === "kept" ? error.message : `${words(error.code)}.`);

/** What a reader must know before the output, or in its place. */
export const caveats = (job) => [
  ending(job),
  job.amended_by &&
  note("plain", `Corrected by ${shownName(job.amended_by)}.`, h("bdi", job.reason), job.amends && replaced(job)),
  cutNote(cutValues(job)),
];

const replaced = (job) => h("span.link", " ", h("a", { href: `#/jobs/${job.amends}` }, "See what it replaces."));

function rejectionNote({ rejection }) {
  if (!rejection) return null;
  const { by, at, reason } = rejection;
  return note(
    "bad",
    `Rejected by ${shownName(by)}`,
    `on ${moment(at)}. Do not use it.`,
    reason && h("blockquote", { dir: "auto" }, reason),
  );
}

/** What a work-up waits for, and where it stands with its reviewers. For a job, whether it is still its stage's. */
export function standing(run, config) {
  if (!run.jobs) {
    const current = run.workup_id && [" The current text is in work-up ", idLink("workups", run.workup_id), "."];
    return run.superseded_by && note("warn", "This is an earlier revision.", "A correction has replaced it.", current);
  }
  if (run.rejection) return rejectionNote(run);
  const titles = (jobs) => titlesOf(jobs, run.jobs, config);
  const signed = outputsOf(run).filter((job) => job.signatures.length);
  const unsigned = outputsOf(run).filter((job) => !job.signatures.length);
  const signers = listed(new Set(signed.flatMap(signersOf)));
  const rest = unsigned.length > 0 && `Nobody has signed ${titles(unsigned)}.`;
  const state = run.review?.state;
  // Imported work-ups that branched from one another share their first jobs.
  const shared = run.jobs.find((job) => job.superseded_by);
  return [
    isWaiting(run) &&
      note("warn", "Waiting for review", `since ${moment(run.waiting_for.since)}. `, whyItWaits(run, config)),
    awaitsFindings(run) &&
      note(
        "warn",
        "Waiting for findings",
        `since ${moment(run.waiting_for.since)}. ${config.title(run.waiting_for.stage)} needs them.`,
      ),
    shared &&
      note(
        "warn",
        `${titles([shared])} was corrected in another work-up.`,
        "See job ",
        idLink("jobs", shared.superseded_by),
        ".",
      ),
    isWithdrawn(run) && note("plain", "Withdrawn from review.", "A resume puts it back."),
    state === "signed" && note("good", `Signed by ${listed(signersOf(run.review))}.`),
    state !== "signed" && signed.length > 0 && note("plain", `${signers} signed ${titles(signed)}.`, rest),
    state === "amended" && !signed.length && note("plain", "Corrected, and not signed."),
    state === "lapsed" && note("plain", "Never reviewed.", "Its text was erased or expired while it waited."),
    state === "skipped" &&
      note("plain", "Trial run.", "It skipped review, as a comparison does, and cannot be signed."),
  ];
}

function ending(job) {
  const code = job.text_state === "kept" && ` (${job.error?.code})`;
  const failure = job.status === "failed" && note("bad", "This stage failed.", reasonOf(job), code);
  if (job.text_state === "erased") return [failure, note("plain", "Erased.", "The text and its hashes are gone.")];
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
