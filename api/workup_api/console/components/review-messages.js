// The review panel's messages: what has changed, and what saving or signing would do.

import { openInterviewStage } from "../core/conversation.js";
import { displayName } from "../core/display-names.js";
import { h } from "../core/dom.js";
import { formatList, humanize } from "../core/format.js";
import { canReview, jobsWithOutput, replacedAmendments } from "../core/review.js";
import { hasEnded } from "../core/runs.js";
import { isFanOutItem, jobKey, jobTitles } from "../core/stage-jobs.js";
import { describeEvent } from "./history-list.js";
import { revisionDiff } from "./revision-diff.js";
import { noticeBox } from "./widgets.js";

export class ReviewMessages {
  constructor(amendment, config, cards) {
    Object.assign(this, { amendment, config, cards });
  }

  get workup() {
    return this.amendment.workup;
  }

  /** Accepts jobs, or drafts or events about jobs. */
  titles(jobs) {
    return jobTitles(jobs, this.workup.jobs, this.config);
  }

  #compare(step, before, after) {
    return revisionDiff(before, after, this.cards.get(jobKey(step))?.schema);
  }

  ownChanges({ base, text, ...step }) {
    const { editor, conflicts } = this.amendment;
    if (editor && !editor.isValid) return h("p.nothing", "The JSON is not complete, or has a key twice.");
    const names = conflicts.map((path) => path.map(humanize).join(" › ") || "the text");
    return [
      names.length > 0 &&
        noticeBox(
          "warn",
          `You both changed ${formatList(names)}.`,
          "The form has your version. Check it before you save.",
        ),
      this.#compare(step, base, text),
    ];
  }

  /** How the `unread` events changed the outputs since the work-up was `read`. */
  whatChanged(read, unread) {
    const before = new Map(jobsWithOutput(read).map((job) => [jobKey(job), job]));
    const outputs = jobsWithOutput(this.workup);
    const added = outputs.filter((job) => !before.get(jobKey(job))?.result);
    const differences = outputs.map((job) => {
      const [earlier, now] = [before.get(jobKey(job))?.result, job.result];
      return (
        earlier &&
        earlier.text !== now.text && [h("h3", this.titles([job])), this.#compare(job, earlier.text, now.text)]
      );
    });
    if (added.length)
      differences.push(h("p", `${this.titles(added)} ${added.length > 1 ? "have new outputs" : "is new"}.`));
    const events = unread.map((event) => describeEvent(event, this.workup, this.config));
    return noticeBox("warn", "This work-up changed while you had it open.", events.join(" "), differences);
  }

  /** Explains why the draft is not in the editor, and what happened to the text that it was based on. */
  conflict({ job_id, base, ...step }) {
    const title = this.titles([step]);
    const job = jobsWithOutput(this.workup).find((each) => jobKey(each) === jobKey(step));
    if (!canReview(this.workup))
      return noticeBox("warn", "Your changes cannot be saved.", "This work-up can no longer be amended.");
    if (job?.id === job_id) return noticeBox("plain", "Your changes are kept.", "The form has not loaded yet.");
    const cause = this.workup.history.findLast(({ kind, jobs }) => kind === "amendment" && jobs.includes(job_id));
    const by = displayName(cause?.by);
    const lead = cause ? `${by} amended ${this.titles([cause])} before you saved.` : `${title} has changed.`;
    if (!job) return noticeBox("warn", lead, `Your changes are kept. You can apply them once ${title} has run again.`);
    if (isFanOutItem(job) && !this.amendment.canApply && this.cards.get(jobKey(job)).request)
      return noticeBox(
        "warn",
        lead,
        `${title} is now for another item, so your changes below cannot be applied to it.`,
      );
    return noticeBox(
      "warn",
      lead,
      `Your changes are kept below. This is how ${title} has changed:`,
      this.#compare(step, base, job.result.text),
    );
  }

  effectsOfSaving({ job_id }) {
    const { jobs } = this.workup;
    const [job, ...rest] = jobs.slice(jobs.findIndex(({ id }) => id === job_id));
    const later = rest.filter(({ stage }) => stage !== job.stage);
    const amended = later.filter((each) => each.amended_by);
    const { signatures = [] } = this.workup.review ?? {};
    const signers = new Set(signatures.filter(({ seen }) => job_id in seen).map(({ by }) => displayName(by)));
    const lost = formatList(
      amended.map((each) => `${displayName(each.amended_by)}'s amendment of ${this.titles([each])}`),
    );
    return [
      amended.length > 0 &&
        noticeBox(
          "warn",
          `Saving replaces ${lost}.`,
          "A replaced amendment can be carried over once its stage has run again.",
        ),
      later.some(({ answer }) => answer) &&
        noticeBox("warn", "Saving starts the interview again.", "The patient's answers so far will no longer be used."),
      later.length > 0 &&
        h(
          "p.hint",
          `${this.titles(later)} will run again on your amendment${job.held.length ? ", once it is signed" : ""}.`,
        ),
      signers.size > 0 &&
        h("p.hint", `${formatList(signers)} signed the current text. Your amendment will need a new signature.`),
    ];
  }

  effectsOfSigning() {
    const { workup } = this;
    const next = (workup.review?.remaining ?? []).map(this.config.title);
    const dropped = replacedAmendments(workup).filter(
      (event) => this.cards.get(jobKey(event))?.job?.result && jobKey(event) !== jobKey(this.amendment.draft ?? {}),
    );
    return [
      dropped.length > 0 &&
        noticeBox("warn", `An earlier amendment of ${this.titles(dropped)} has not been carried over.`),
      h(
        "p.hint",
        `A signature covers ${this.titles(jobsWithOutput(workup))}, as shown here.`,
        next.length > 0 && ` ${formatList(next)} will then run.`,
      ),
    ];
  }

  whyNoSignature() {
    const { workup } = this;
    if (!canReview(workup)) return null;
    if (openInterviewStage(workup)) return h("p.hint", "You can sign it once the interview has ended.");
    if (!hasEnded(workup)) return h("p.hint", "You can amend and sign it once it has stopped running.");
    const hasStopped = ["failed", "cancelled"].includes(workup.status);
    return hasStopped && h("p.hint", "It cannot be signed until it has been resumed or amended.");
  }
}
