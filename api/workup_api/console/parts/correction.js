// A reviewer's unsaved correction of one stage, and the controls on the stages' cards that start one.
//
// The draft names the job that it was made on. If that job is replaced, the draft is kept apart from the new text
// until the reviewer applies it or discards it.

import { get } from "../core/api.js";
import { fill, h, refill } from "../core/dom.js";
import { correctionOf } from "../core/drafts.js";
import { shownName } from "../core/names.js";
import { canReview, isWaiting, outputsOf, replacedCorrections } from "../core/review.js";
import { hasEnded, isKept } from "../core/stages.js";
import { keyOf, leadingJob } from "../core/steps.js";
import { readWholeJson, writeJson } from "../output/json.js";
import { merge } from "../output/merge.js";
import { Editor } from "./editor.js";
import { note } from "./widgets.js";

// When a fan-out has run again, the same place may hold another item.
const hasSameItem = (a, b) => JSON.stringify(a.item ?? null) === JSON.stringify(b.item ?? null);

export class Correction {
  // `{stage, index, item, job_id, base, text, reason}`, or null if nothing is changed. `base` is the text before.
  draft;
  editor = null;
  // The paths of the fields that both this reviewer and another changed, once the draft has been applied.
  conflicts = [];
  #stored;
  #reason;
  // Held jobs whose form has opened by itself. It does so once.
  #opened = new Set();

  /** `cards` are the StageCards by `keyOf`. `guard` reports a failure, and `onchange` is told of every edit. */
  constructor(workup, caller, cards, { guard, onchange }) {
    Object.assign(this, { workup, caller, cards, guard, onchange });
    this.#stored = correctionOf(workup.id, caller.name);
    this.draft = this.#stored.read();
    this.#reason = this.draft?.reason ?? "";
  }

  get reason() {
    return this.#reason;
  }

  set reason(reason) {
    this.#reason = reason;
    if (this.draft) this.#keep({ ...this.draft, reason });
  }

  update(workup) {
    this.workup = workup;
    const { draft } = this;
    const card = draft && this.cards.get(keyOf(draft));
    // It has been saved, although the answer may have been lost.
    if (card?.job?.amends && card.job.id !== draft.job_id && card.job.result?.text === draft.text) this.#clear();
    if (this.editor && this.#editable(this.editor.job)?.job.id !== this.editor.job.id) this.#close();
    if (!workup.jobs.every(isKept)) this.#clear();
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
    return Boolean(this.draft && this.#editable(this.draft));
  }

  /** Makes the draft's changes again on the stage's current text. */
  apply() {
    const { base, text } = this.draft;
    const card = this.#editable(this.draft);
    const isJson = card.request.format === "json";
    const sides = [base, text, card.job.result.text].map((each) => (isJson ? readWholeJson(each) : each));
    const { value, conflicts } = sides.includes(undefined) ? { conflicts: [[]] } : merge(...sides);
    this.#start(card, value === undefined ? text : isJson ? writeJson(value) : value, conflicts);
  }

  /** The card of this job's or draft's step, if its output can be corrected. */
  #editable(step) {
    const card = step && this.cards.get(keyOf(step));
    if (!(this.caller.reviewer && canReview(this.workup) && card?.job?.result && card.request)) return undefined;
    return outputsOf(this.workup).some(({ id }) => id === card.job.id) && hasSameItem(step, card.job)
      ? card
      : undefined;
  }

  #reopen() {
    const { draft, workup } = this;
    const held = isWaiting(workup) && leadingJob(workup.jobs.filter(({ stage }) => stage === workup.waiting_for.stage));
    const card = this.#editable(draft ?? held);
    if (!card) return;
    if (draft ? card.job.id === draft.job_id : !card.job.amends && !this.#opened.has(card.job.id))
      this.#open(card, draft?.text ?? card.job.result.text);
  }

  #open(card, text) {
    const { job, request, source } = card;
    const excerpts = (quote) => card.excerpts(quote);
    this.#close();
    this.#opened.add(job.id);
    this.editor = new Editor(job, request, text, {
      source,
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
    const card = this.editor && this.cards.get(keyOf(this.editor.job));
    card?.source.stopPicking();
    card?.setEditor(null);
    [this.editor, this.conflicts] = [null, []];
  }

  #keep(draft) {
    this.draft = draft;
    this.#stored.write(draft);
  }

  #clear() {
    this.#keep(null);
    this.#reason = "";
  }

  #edited() {
    const { isChanged, job, text } = this.editor;
    const { stage, index, item } = job;
    const draft = { stage, index, item, job_id: job.id, base: job.result.text, text, reason: this.#reason };
    this.#keep(isChanged ? draft : null);
    this.#changed();
  }

  #changed() {
    this.#drawCards();
    this.onchange();
  }

  #drawCards() {
    const { editor } = this;
    const replaced = this.workup.jobs.every(isKept) ? replacedCorrections(this.workup) : [];
    // Only one stage is corrected at a time.
    const isFree = !this.draft && hasEnded(this.workup);
    for (const [key, card] of this.cards) {
      const canStart = isFree && this.#editable(card.job);
      const button = (text, onclick) => h("button.quiet", { onclick, "aria-label": `${text} ${card.title}` }, text);
      const close = () => (this.discard(), card.tools.querySelector("button")?.focus());
      if (editor && keyOf(editor.job) === key) {
        if (!card.tools.contains(editor.views)) fill(card.tools, editor.views, button("Close", close));
        card.tools.lastChild.hidden = editor.isChanged;
      } else refill(card.tools, canStart && button("Correct", () => this.#start(card, card.job.result.text)));
      const event = replaced.find((each) => keyOf(each) === key);
      const hasDraft = this.draft && keyOf(this.draft) === key;
      refill(
        card.notes,
        hasDraft &&
          !editor &&
          note("warn", "Your unsaved changes are not in this text.", "They are kept below, under Review."),
        event && !hasDraft && this.#offer(event, card, canStart),
      );
    }
  }

  #offer({ by: author, job_id }, card, canStart) {
    const by = shownName(author);
    const carryOver = async () => {
      const { result, reason, item } = await get(`v1/jobs/${job_id}`);
      if (!result) throw new Error("The text of that correction is gone.");
      if (this.draft || !this.#editable(card.job)) return;
      if (!hasSameItem({ item }, card.job)) throw new Error("That correction was made for another item.");
      this.#reason = reason ?? "";
      this.#start(card, result.text);
    };
    const later = this.caller.reviewer && canReview(this.workup) && !card.job?.result;
    return note(
      "warn",
      `${by}'s correction was replaced,`,
      "because an earlier stage changed. ",
      later && "You can carry it over once this stage has run again. ",
      h("a", { href: `#/jobs/${job_id}` }, "Read it"),
      canStart && h("div.buttons", h("button", { onclick: this.guard(carryOver) }, `Carry over ${by}'s correction`)),
    );
  }
}
