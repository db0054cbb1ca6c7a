// A reviewer's unsaved amendment of one stage, and the controls on the stage cards that start one.
//
// The draft records which job it was based on. If that job is replaced, the draft stays separate from the new text
// until the reviewer applies or discards it.

import { getJson } from "../core/api.js";
import { displayName } from "../core/display-names.js";
import { h, setChildren, updateChildren } from "../core/dom.js";
import { amendmentStorage } from "../core/drafts.js";
import { awaitsReview, canReview, jobsWithOutput, replacedAmendments } from "../core/review.js";
import { hasEnded, hasText } from "../core/runs.js";
import { jobKey, representativeJob } from "../core/stage-jobs.js";
import { parseCompleteJson, stringifyJson } from "../output/json.js";
import { merge } from "../output/merge.js";
import { OutputEditor } from "./output-editor.js";
import { noticeBox } from "./widgets.js";

// After a fan-out has run again, the same index may hold a different item.
const hasSameItem = (a, b) => JSON.stringify(a.item ?? null) === JSON.stringify(b.item ?? null);

export class AmendmentDraft {
  // `{stage, index, item, job_id, base, text, reason}`, or null if nothing is changed. `base` is the original text.
  draft;
  editor = null;
  // The paths of the fields that both this reviewer and another changed, once the draft has been applied.
  conflicts = [];
  #storage;
  #reason;
  // The held jobs whose editor has opened automatically. That happens only once for each job.
  #opened = new Set();

  /** `cards` are the StageCards by `jobKey`. `guard` reports a failure, and `onchange` is called after every edit. */
  constructor(workup, caller, cards, { guard, onchange }) {
    Object.assign(this, { workup, caller, cards, guard, onchange });
    this.#storage = amendmentStorage(workup.id, caller.name);
    this.draft = this.#storage.read();
    this.#reason = this.draft?.reason ?? "";
  }

  get reason() {
    return this.#reason;
  }

  set reason(reason) {
    this.#reason = reason;
    if (this.draft) this.#saveDraft({ ...this.draft, reason });
  }

  update(workup) {
    this.workup = workup;
    const { draft } = this;
    const card = draft && this.cards.get(jobKey(draft));
    // The server already has this draft, although its response may have been lost.
    if (card?.job?.amends && card.job.id !== draft.job_id && card.job.result?.text === draft.text) this.#clear();
    if (this.editor && this.#editableCard(this.editor.job)?.job.id !== this.editor.job.id) this.#close();
    if (!workup.jobs.every(hasText)) this.#clear();
    if (!this.editor) this.#reopen();
    this.#drawCards();
  }

  /** Closes the editor, and drops what was typed. */
  discard() {
    this.#clear();
    this.#close();
    this.#changed();
  }

  /** Whether the draft's stage has an output now that the draft can be applied to. */
  get canApply() {
    return Boolean(this.draft && this.#editableCard(this.draft));
  }

  /** Merges the draft's changes into the stage's current text. */
  apply() {
    const { base, text } = this.draft;
    const card = this.#editableCard(this.draft);
    const isJson = card.request.format === "json";
    const sides = [base, text, card.job.result.text].map((each) => (isJson ? parseCompleteJson(each) : each));
    const { value, conflicts } = sides.includes(undefined) ? { conflicts: [[]] } : merge(...sides);
    this.#start(card, value === undefined ? text : isJson ? stringifyJson(value) : value, conflicts);
  }

  /** The card for this job or draft, if its output can be amended. */
  #editableCard(step) {
    const card = step && this.cards.get(jobKey(step));
    if (!(this.caller.reviewer && canReview(this.workup) && card?.job?.result && card.request)) return undefined;
    return jobsWithOutput(this.workup).some(({ id }) => id === card.job.id) && hasSameItem(step, card.job)
      ? card
      : undefined;
  }

  #reopen() {
    const { draft, workup } = this;
    const held =
      awaitsReview(workup) && representativeJob(workup.jobs.filter(({ stage }) => stage === workup.waiting_for.stage));
    const card = this.#editableCard(draft ?? held);
    if (!card) return;
    if (draft ? card.job.id === draft.job_id : !card.job.amends && !this.#opened.has(card.job.id))
      this.#open(card, draft?.text ?? card.job.result.text);
  }

  #open(card, text) {
    const { job, request, caseViewer } = card;
    const excerpts = (quote) => card.excerpts(quote);
    this.#close();
    this.#opened.add(job.id);
    this.editor = new OutputEditor(job, request, text, {
      caseViewer,
      excerpts,
      release: job.release,
      onchange: () => this.#edited(),
    });
    card.setEditor(this.editor);
  }

  #start(card, text, conflicts = []) {
    this.#open(card, text);
    this.conflicts = conflicts;
    this.#edited();
    this.editor.element.querySelector("textarea, select, input")?.focus();
  }

  #close() {
    const card = this.editor && this.cards.get(jobKey(this.editor.job));
    card?.caseViewer.stopPicking();
    card?.setEditor(null);
    [this.editor, this.conflicts] = [null, []];
  }

  #saveDraft(draft) {
    this.draft = draft;
    this.#storage.write(draft);
  }

  #clear() {
    this.#saveDraft(null);
    this.#reason = "";
  }

  #edited() {
    const { isChanged, job, text } = this.editor;
    const { stage, index, item } = job;
    const draft = { stage, index, item, job_id: job.id, base: job.result.text, text, reason: this.#reason };
    this.#saveDraft(isChanged ? draft : null);
    this.#changed();
  }

  #changed() {
    this.#drawCards();
    this.onchange();
  }

  #drawCards() {
    const { editor } = this;
    const replaced = this.workup.jobs.every(hasText) ? replacedAmendments(this.workup) : [];
    // Only one stage can be amended at a time.
    const isFree = !this.draft && hasEnded(this.workup);
    for (const [key, card] of this.cards) {
      const canStart = isFree && this.#editableCard(card.job);
      const button = (text, onclick) => h("button.quiet", { onclick, "aria-label": `${text} ${card.title}` }, text);
      const close = () => (this.discard(), card.tools.querySelector("button")?.focus());
      if (editor && jobKey(editor.job) === key) {
        if (!card.tools.contains(editor.views)) setChildren(card.tools, editor.views, button("Close", close));
        card.tools.lastChild.hidden = editor.isChanged;
      } else updateChildren(card.tools, canStart && button("Amend", () => this.#start(card, card.job.result.text)));
      const event = replaced.find((each) => jobKey(each) === key);
      const hasDraft = this.draft && jobKey(this.draft) === key;
      updateChildren(
        card.notes,
        hasDraft &&
          !editor &&
          noticeBox("warn", "Your unsaved changes are not in this text.", "They are kept below, under Review."),
        event && !hasDraft && this.#replacedAmendmentNotice(event, card, canStart),
      );
    }
  }

  #replacedAmendmentNotice({ by: author, job_id }, card, canStart) {
    const by = displayName(author);
    const carryOver = async () => {
      const { result, reason, item } = await getJson(`v1/jobs/${job_id}`);
      if (!result) throw new Error("The text of that amendment has expired or was erased.");
      if (this.draft || !this.#editableCard(card.job)) return;
      if (!hasSameItem({ item }, card.job)) throw new Error("That amendment was made for another item.");
      this.#reason = reason ?? "";
      this.#start(card, result.text);
    };
    const later = this.caller.reviewer && canReview(this.workup) && !card.job?.result;
    return noticeBox(
      "warn",
      `${by}'s amendment was replaced,`,
      "because an earlier stage changed. ",
      later && "You can carry it over once this stage has run again. ",
      h("a", { href: `#/jobs/${job_id}` }, "Read it"),
      canStart && h("div.buttons", h("button", { onclick: this.guard(carryOver) }, `Carry over ${by}'s amendment`)),
    );
  }
}
