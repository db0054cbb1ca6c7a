// What the reviewer's card says: what has changed, and what saving or signing would do.

import { openInterview } from "../core/conversation.js";
import { h } from "../core/dom.js";
import { listed, words } from "../core/format.js";
import { shownName } from "../core/names.js";
import { canReview, outputsOf, replacedCorrections } from "../core/review.js";
import { hasEnded } from "../core/stages.js";
import { isItem, keyOf, titlesOf } from "../core/steps.js";
import { changes } from "./changes.js";
import { describe } from "./history.js";
import { note } from "./widgets.js";

export class Explanations {
  constructor(correction, config, cards) {
    Object.assign(this, { correction, config, cards });
  }

  get workup() {
    return this.correction.workup;
  }

  /** Of jobs, or of drafts or events about them. */
  titles(jobs) {
    return titlesOf(jobs, this.workup.jobs, this.config);
  }

  #compare(step, before, after) {
    return changes(before, after, this.cards.get(keyOf(step))?.schema);
  }

  ownChanges({ base, text, ...step }) {
    const { editor, conflicts } = this.correction;
    if (editor && !editor.isWhole) return h("p.nothing", "The JSON is not complete, or has a key twice.");
    const names = conflicts.map((path) => path.map(words).join(" › ") || "the text");
    return [
      names.length > 0 &&
        note("warn", `You both changed ${listed(names)}.`, "The form has your version. Check it before you save."),
      this.#compare(step, base, text),
    ];
  }

  /** What the `unread` events have done to the outputs since the work-up was `read`. */
  whatChanged(read, unread) {
    const before = new Map(outputsOf(read).map((job) => [keyOf(job), job]));
    const outputs = outputsOf(this.workup);
    const added = outputs.filter((job) => !before.get(keyOf(job))?.result);
    const differences = outputs.map((job) => {
      const [earlier, now] = [before.get(keyOf(job))?.result, job.result];
      return (
        earlier &&
        earlier.text !== now.text && [h("h3", this.titles([job])), this.#compare(job, earlier.text, now.text)]
      );
    });
    if (added.length)
      differences.push(h("p", `${this.titles(added)} ${added.length > 1 ? "have new outputs" : "is new"}.`));
    const events = unread.map((event) => describe(event, this.workup, this.config));
    return note("warn", "This work-up changed while you had it open.", events.join(" "), differences);
  }

  /** Why the draft is not in the form, and what has become of the text that it was made on. */
  conflict({ job_id, base, ...step }) {
    const title = this.titles([step]);
    const job = outputsOf(this.workup).find((each) => keyOf(each) === keyOf(step));
    if (!canReview(this.workup))
      return note("warn", "Your changes cannot be saved.", "This work-up can no longer be corrected.");
    if (job?.id === job_id) return note("plain", "Your changes are kept.", "The form has not loaded yet.");
    const cause = this.workup.history.findLast(({ kind, jobs }) => kind === "amendment" && jobs.includes(job_id));
    const by = shownName(cause?.by);
    const lead = cause ? `${by} corrected ${this.titles([cause])} before you saved.` : `${title} has changed.`;
    if (!job) return note("warn", lead, `Your changes are kept. You can apply them once ${title} has run again.`);
    if (isItem(job) && !this.correction.canApply && this.cards.get(keyOf(job)).request)
      return note("warn", lead, `${title} is now for another item, so your changes below cannot be applied to it.`);
    return note(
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
    const corrected = later.filter((each) => each.amended_by);
    const { signatures = [] } = this.workup.review ?? {};
    const signers = new Set(signatures.filter(({ seen }) => job_id in seen).map(({ by }) => shownName(by)));
    const lost = listed(
      corrected.map((each) => `${shownName(each.amended_by)}'s correction of ${this.titles([each])}`),
    );
    return [
      corrected.length > 0 &&
        note(
          "warn",
          `Saving replaces ${lost}.`,
          "A replaced correction can be carried over once its stage has run again.",
        ),
      later.some(({ answer }) => answer) &&
        note("warn", "Saving starts the interview again.", "The patient's answers so far will no longer be used."),
      later.length > 0 &&
        h(
          "p.hint",
          `${this.titles(later)} will run again on your correction${job.held.length ? ", once it is signed" : ""}.`,
        ),
      signers.size > 0 &&
        h("p.hint", `${listed(signers)} signed the present text. Your correction will need a new signature.`),
    ];
  }

  effectsOfSigning() {
    const { workup } = this;
    const next = (workup.review?.remaining ?? []).map(this.config.title);
    const dropped = replacedCorrections(workup).filter(
      (event) => this.cards.get(keyOf(event))?.job?.result && keyOf(event) !== keyOf(this.correction.draft ?? {}),
    );
    return [
      dropped.length > 0 && note("warn", `An earlier correction of ${this.titles(dropped)} has not been carried over.`),
      h(
        "p.hint",
        `A signature covers ${this.titles(outputsOf(workup))}, as shown here.`,
        next.length > 0 && ` ${listed(next)} will then run.`,
      ),
    ];
  }

  whyNoSignature() {
    const { workup } = this;
    if (!canReview(workup)) return null;
    if (openInterview(workup)) return h("p.hint", "You can sign it once the interview has ended.");
    if (!hasEnded(workup)) return h("p.hint", "You can correct and sign it once it has stopped running.");
    const hasStopped = ["failed", "cancelled"].includes(workup.status);
    return hasStopped && h("p.hint", "It cannot be signed until it has been resumed or corrected.");
  }
}
