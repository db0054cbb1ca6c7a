// Status badges and notices for a job or a work-up. An incomplete output is never shown as a plain success.

import { awaitsFindings } from "../core/conversation.js";
import { displayName } from "../core/display-names.js";
import { h } from "../core/dom.js";
import { formatDateTime, formatList, humanize } from "../core/format.js";
import { awaitsReview, describeHoldReasons, isWithdrawn, jobsWithOutput, signersOf } from "../core/review.js";
import { closedEarly, cutShort, cutValues, hasEnded, isTextAltered, jobsOf } from "../core/runs.js";
import { jobTitles, representativeJob } from "../core/stage-jobs.js";
import { badge, idLink, noticeBox } from "./widgets.js";

const TONES = {
  succeeded: "good",
  failed: "bad",
  running: "busy",
  needs_input: "warn",
  needs_review: "warn",
  rejected: "bad",
};
const failedUpstream = (run) => run.error?.code === "upstream_failed";

function statusLabel(run) {
  const has = (test) => jobsOf(run).some(test);
  if (run.status !== "succeeded")
    return [TONES[run.status] ?? "plain", failedUpstream(run) ? "Not run" : humanize(run.status)];
  if (has(isTextAltered)) return ["bad", "Text altered"];
  if (run.superseded_by) return ["plain", "Replaced"];
  if (has(closedEarly)) return ["warn", "Closed early"];
  if (has(cutShort)) return ["warn", "Cut short"];
  return run.held?.length && !run.signatures.length ? ["warn", "Not signed"] : ["good", "Succeeded"];
}

export const statusTone = (run) => statusLabel(run)[0];
export const statusName = (run) => statusLabel(run)[1];

/** `[tone, name]` for a whole stage of this work-up, given its entry from `jobsByStage`. */
export function stageLabel(workup, { stage, jobs }, config) {
  const { tone, name } = statusWithoutJob(workup, stage, config);
  const isAwaited = workup.status === "needs_input" && workup.waiting_for.stage === stage;
  if (!jobs.length || isAwaited) return [tone, name];
  const job = representativeJob(jobs);
  // Every question so far has succeeded, but the interview was stopped before its end.
  return job.status === "succeeded" && job.turn && workup.remaining.includes(stage)
    ? ["plain", "Not finished"]
    : statusLabel(job);
}

export const stageBadges = (workup, step, config) => [
  badge(...stageLabel(workup, step, config)),
  step.jobs.every((job) => job.signatures.length) && h("mark.flag.good", "Signed"),
];

export const statusBadges = (run) => [
  badge(...statusLabel(run)),
  jobsOf(run).some((job) => cutValues(job).length) && h("mark.flag.warn", "Value cut"),
  (run.review?.state === "signed" || run.signatures?.length > 0) && h("mark.flag.good", "Signed"),
  run.review?.state === "partly_signed" && h("mark.flag.plain", "Partly signed"),
  run.delivery?.state === "failed" && h("mark.flag.bad", "Not delivered"),
];

/** `{tone, name, why}` for a stage of this work-up that has no job. */
export function statusWithoutJob(workup, stage, config) {
  const state = (name, why, tone = "plain") => ({ tone, name, why });
  const awaited = workup.waiting_for?.stage;
  if (workup.skipped.includes(stage)) return state("Skipped", whySkipped(config.find(stage)));
  if (awaitsReview(workup)) return state("Waiting", `Runs once ${config.title(awaited)} is signed.`);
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

/** Why a job failed. The error's message is erased with the job's text, but its code remains. */
export const failureReason = ({ error, text_state }) =>
  text_state === "kept" ? error.message : `${humanize(error.code)}.`;

/** The notices that go before an output, or in place of it. */
export const outputNotices = (job) => [
  endingNotice(job),
  job.amended_by &&
    noticeBox(
      "plain",
      `Amended by ${displayName(job.amended_by)}.`,
      h("bdi", job.reason),
      job.amends && replacedJobLink(job),
    ),
  cutValuesNotice(cutValues(job)),
];

const replacedJobLink = (job) => h("span.link", " ", h("a", { href: `#/jobs/${job.amends}` }, "See what it replaces."));

function rejectionNotice({ rejection }) {
  if (!rejection) return null;
  const { by, at, reason } = rejection;
  return noticeBox(
    "bad",
    `Rejected by ${displayName(by)}`,
    `on ${formatDateTime(at)}. Do not use it.`,
    reason && h("blockquote", { dir: "auto" }, reason),
  );
}

/** Notices on what a work-up waits for and on its review. For a job, a notice if it has been replaced. */
export function reviewNotices(run, config) {
  if (!run.jobs) {
    const current = run.workup_id && [" The current text is in work-up ", idLink("workups", run.workup_id), "."];
    return (
      run.superseded_by && noticeBox("warn", "This is an earlier revision.", "An amendment has replaced it.", current)
    );
  }
  if (run.rejection) return rejectionNotice(run);
  const titles = (jobs) => jobTitles(jobs, run.jobs, config);
  const signed = jobsWithOutput(run).filter((job) => job.signatures.length);
  const unsigned = jobsWithOutput(run).filter((job) => !job.signatures.length);
  const signers = formatList(new Set(signed.flatMap(signersOf)));
  const rest = unsigned.length > 0 && `Nobody has signed ${titles(unsigned)}.`;
  const state = run.review?.state;
  // Imported work-ups that branched from one another share their first jobs.
  const shared = run.jobs.find((job) => job.superseded_by);
  return [
    awaitsReview(run) &&
      noticeBox(
        "warn",
        "Waiting for review",
        `since ${formatDateTime(run.waiting_for.since)}. `,
        describeHoldReasons(run, config),
      ),
    awaitsFindings(run) &&
      noticeBox(
        "warn",
        "Waiting for findings",
        `since ${formatDateTime(run.waiting_for.since)}. ${config.title(run.waiting_for.stage)} needs them.`,
      ),
    shared &&
      noticeBox(
        "warn",
        `${titles([shared])} was amended in another work-up.`,
        "See job ",
        idLink("jobs", shared.superseded_by),
        ".",
      ),
    isWithdrawn(run) && noticeBox("plain", "Withdrawn from review.", "Resume it to return it to the review queue."),
    state === "signed" && noticeBox("good", `Signed by ${formatList(signersOf(run.review))}.`),
    state !== "signed" && signed.length > 0 && noticeBox("plain", `${signers} signed ${titles(signed)}.`, rest),
    state === "amended" && !signed.length && noticeBox("plain", "Amended, and not signed."),
    state === "lapsed" && noticeBox("plain", "Never reviewed.", "Its text was erased or expired while it waited."),
    state === "skipped" &&
      noticeBox("plain", "Trial run.", "It skipped review, as a comparison does, and cannot be signed."),
  ];
}

function endingNotice(job) {
  const code = job.text_state === "kept" && ` (${job.error?.code})`;
  const failure = job.status === "failed" && noticeBox("bad", "This stage failed.", failureReason(job), code);
  if (job.text_state === "erased") return [failure, noticeBox("plain", "Erased.", "The text and its hashes are gone.")];
  if (job.text_state === "expired") {
    return [failure, noticeBox("plain", "Expired.", "The text was deleted at the end of its retention period.")];
  }
  if (failedUpstream(job)) return noticeBox("plain", "Not run.", job.error.message);
  if (job.status === "cancelled") return noticeBox("plain", "No output.", job.error?.message);
  if (isTextAltered(job)) {
    const meaning = "It does not match the hash in its receipt, so it is not shown. Tell whoever runs this server.";
    return noticeBox("bad", "The stored output was changed after the model wrote it.", meaning);
  }
  if (closedEarly(job)) {
    const meaning = "The model ran out of tokens, and Workup closed the output. It is incomplete.";
    return noticeBox("warn", "Closed early.", meaning);
  }
  if (cutShort(job)) return noticeBox("warn", "Cut short.", "The model ran out of tokens before it had finished.");
  return failure;
}

function cutValuesNotice(pointers) {
  if (!pointers.length) return null;
  const places = pointers.map((pointer, place) => [
    place > 0 && ", ",
    pointer ? h("code", pointer) : "the whole output",
  ]);
  const meaning = " before the model had finished. A cut value can look complete: 125 may become 12.";
  const lead = pointers.length > 1 ? `${pointers.length} values were cut.` : "A value was cut.";
  return noticeBox("warn", lead, "A length limit in the schema ended ", places, meaning);
}
