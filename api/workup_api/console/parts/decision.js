// The reviewer's card on a work-up's page: what they have changed and why, and the buttons that save, sign and reject.
//
// What is signed is what is on screen. Each request names the outputs that were drawn when its button was pressed, and
// nothing can be edited while it is out. If someone else changes the outputs, the buttons wait until that has been read.

import { call, create, get } from "../core/api.js";
import { awaitsFindings } from "../core/conversation.js";
import { announce, fill, h, refill } from "../core/dom.js";
import { canReject, canReview, isWaiting, outputsOf, pathAfter, seenOf } from "../core/review.js";
import { go } from "../core/router.js";
import { hasEnded, isKept } from "../core/stages.js";
import { keyOf } from "../core/steps.js";
import { Correction } from "./correction.js";
import { Explanations } from "./explanations.js";
import { describe } from "./history.js";
import { askToReject } from "./reject.js";
import { card, field, note, problems, textArea } from "./widgets.js";

const same = (a, b) => a.join() === b.join();

export class Decision {
  // The work-up as it was before the changes by others that the reviewer has not yet acknowledged.
  #read;
  // What this reviewer has just done: `{lead, events}`, where `events` is the history's length afterwards.
  #done = null;
  #explanations;
  #rejecting;
  #release;
  #problems = problems();
  #news = h("div.slot");
  #changes = h("div.slot", { role: "region", "aria-label": "Your changes" });
  #reason = textArea({ rows: 2, maxlength: 2000, oninput: () => (this.correction.reason = this.#reason.value) });
  #why = field("Reason", this.#reason, "It is kept with the correction, and erased with it.");
  #effects = h("div.slot");
  #retired = h("div.slot");

  /** `watcher` keeps the work-up current. `cards` are the StageCards, by `keyOf` their jobs. */
  constructor(workup, caller, config, cards, watcher) {
    Object.assign(this, { workup, caller, config, watcher });
    this.#read = workup;
    const { guard } = this.#problems;
    this.correction = new Correction(workup, caller, cards, { guard, onchange: () => this.#draw() });
    this.#explanations = new Explanations(this.correction, config, cards);
    this.buttons = {
      acknowledge: h("button.primary", { onclick: () => this.#acknowledge() }, "I have read this"),
      apply: h("button.primary", { onclick: () => this.#apply() }, "Apply my changes to the current text"),
      sign: h("button.primary", { onclick: this.#act(() => this.#sign()) }),
      cosign: h("button", { onclick: this.#act(() => this.#post(Object.values(this.#toCosign().seen))) }),
      save: h("button", { onclick: this.#act(() => this.#save()) }, "Save"),
      undo: h("button", { onclick: () => this.correction.editor.reset() }, "Undo all"),
      discard: h("button", { onclick: () => this.correction.discard() }, "Discard my changes"),
      next: h("button", { onclick: guard(async () => go(await pathAfter(this.workup))) }, "Next to review"),
      reject: h("button.danger", { onclick: () => this.#reject() }, "Reject"),
    };
    const buttons = h("div.buttons", Object.values(this.buttons));
    const parts = [this.#news, this.#changes, this.#why, this.#effects, this.#problems.element, this.#retired, buttons];
    this.element = card("Review", parts);
    this.element.classList.add("decision");
    this.element.tabIndex = -1;
  }

  update(workup) {
    for (const event of workup.history.slice(this.workup.history.length))
      announce(describe(event, workup, this.config));
    this.workup = workup;
    if (!this.#unread().length || !canReview(workup) || (hasEnded(workup) && !this.#hasNews())) this.#read = workup;
    if (!canReject(workup)) this.#rejecting?.close();
    const wasEditing = this.correction.editor?.element.contains(document.activeElement);
    this.correction.update(workup);
    this.#draw();
    // The form has gone from under the reviewer's hands, and this card says why.
    if (wasEditing && !this.correction.editor) this.#focus();
  }

  /** Shows the answer to something that was done on this page, which is no news to the person who did it. */
  accept(workup) {
    const isOwn = ({ by }) => by === null || by === this.caller.name;
    if (workup.history.slice(this.#read.history.length).every(isOwn)) this.#read = workup;
    this.watcher.accept(workup);
  }

  #focus(options) {
    (this.element.hidden ? document.querySelector("h1") : this.element).focus(options);
  }

  #unread() {
    const isOwnTurn = ({ kind, by }) => by === this.caller.name && ["answer", "interview_end"].includes(kind);
    return this.workup.history.slice(this.#read.history.length).filter((event) => event.by && !isOwnTurn(event));
  }

  #hasNews() {
    return this.#unread().length > 0 && !same(seenOf(this.#read), seenOf(this.workup));
  }

  #acknowledge() {
    this.#read = this.workup;
    fill(this.#problems.element);
    this.#draw();
  }

  /** The card has shown how the draft's own stage changed. Changes to other stages have still to be read. */
  #apply() {
    const others = (workup) =>
      workup.jobs.filter((job) => keyOf(job) !== keyOf(this.correction.draft)).map(({ id }) => id);
    if (same(others(this.#read), others(this.workup))) this.#read = this.workup;
    fill(this.#problems.element);
    this.correction.apply();
  }

  /** Another reviewer's signature of the first stages alone, if this reviewer has not signed those. */
  #toCosign() {
    const total = outputsOf(this.workup).length;
    const size = ({ seen }) => Object.keys(seen).length;
    return this.workup.review?.signatures.findLast((each) => size(each) < total && !this.#hasSigned(size(each)));
  }

  #hasSigned(stages) {
    const { signatures = [] } = this.workup.review ?? {};
    return signatures.some(({ by, seen }) => by === this.caller.name && Object.keys(seen).length >= stages);
  }

  #act(work) {
    return this.#problems.guard(async () => {
      const page = this.element.closest(".run");
      const pressed = document.activeElement;
      let failure;
      [page.inert, this.#done] = [true, null];
      try {
        await work();
      } catch (error) {
        failure = error;
        await this.watcher.refresh();
      }
      page.inert = false;
      this.#draw();
      const { next } = this.buttons;
      (failure && pressed.checkVisibility() ? pressed : next.hidden ? this.element : next).focus();
      if (failure) await this.#explain(failure);
    });
  }

  async #explain(error) {
    if (this.correction.editor?.showRefusal(error)) error.message = "The correction does not fit. The fields say why.";
    if (error.code === "stale")
      error.message = "Someone else changed this work-up first, so nothing was saved or signed.";
    if (error.code === "release_gone") {
      const live = (await get("v1/releases")).default;
      const box = h("input", { type: "checkbox", onchange: () => (this.#release = box.checked ? live : undefined) });
      this.#release = undefined;
      fill(this.#retired, h("label.option", box, `Go on with the live release, ${live}`));
    }
    throw error;
  }

  async #save() {
    const { stage, index, text, reason } = this.correction.draft;
    const body = { stage, index, text, reason, seen: seenOf(this.workup), release: this.#release };
    const amended = await create(`v1/workups/${this.workup.id}/amend`, body);
    this.correction.discard();
    this.#finish(amended, "Your correction is saved.");
    return amended;
  }

  async #sign() {
    const [{ draft }, shown] = [this.correction, seenOf(this.workup)];
    if (!draft) return this.#post(shown);
    const amended = await this.#save();
    const seen = seenOf(amended);
    try {
      // The answer to a repeated request is the work-up as it is now, which someone else may have changed.
      if (!same(seen.slice(0, -1), shown.slice(0, -1)) || outputsOf(amended).at(-1).result?.text !== draft.text)
        throw new Error("The work-up has changed since.");
      await this.#post(seen);
    } catch (error) {
      throw Object.assign(new Error(`Your signature was not confirmed. ${error.message}`), {
        code: error.code === "release_gone" && error.code,
      });
    }
  }

  async #post(seen) {
    const signed = await call("POST", `v1/workups/${this.workup.id}/sign`, { body: { seen, release: this.#release } });
    this.correction.discard();
    this.#finish(signed, `You signed ${this.#explanations.titles(signed.jobs.slice(0, seen.length))}.`);
  }

  #reject() {
    this.#rejecting = askToReject(this.workup, this.watcher, (rejected) => {
      this.#rejecting.addEventListener("close", () => this.buttons.next.focus());
      this.correction.discard();
      fill(this.#problems.element);
      this.#finish(rejected, "You rejected it.");
    });
  }

  #finish(workup, lead) {
    this.#done = { lead, events: workup.history.length };
    fill(this.#retired);
    this.accept(workup);
  }

  #draw() {
    const { workup, buttons, correction } = this;
    const { draft, editor } = correction;
    const outputs = outputsOf(workup);
    const [hasNews, isApart] = [this.#hasNews(), Boolean(draft) && !editor];
    const isReady = canReview(workup) && hasEnded(workup) && outputs.length > 0 && !hasNews && !isApart;
    const canSign = isReady && (["succeeded", "needs_review"].includes(workup.status) || awaitsFindings(workup));
    const cosigned = this.#toCosign();
    if (workup.history.slice(this.#done?.events).some(({ by }) => by) || draft) this.#done = null;
    if (!workup.jobs.every(isKept)) fill(this.#problems.element);
    const shown = {
      acknowledge: hasNews && !isApart,
      apply: isApart && correction.canApply,
      sign: canSign && (draft ? draft.job_id === outputs.at(-1).id : !this.#hasSigned(outputs.length)),
      cosign: canSign && !draft && cosigned,
      save: isReady && draft,
      undo: draft && editor,
      discard: isApart,
      next: this.#done && !isWaiting(workup),
      reject: canReject(workup),
    };
    const isSigned = workup.review?.state === "signed";
    buttons.sign.textContent = draft ? "Save and sign" : isSigned ? "Co-sign" : "Sign";
    buttons.cosign.textContent = cosigned
      ? `Co-sign ${this.#explanations.titles(outputs.filter(({ id }) => id in cosigned.seen))}`
      : "";
    buttons.save.classList.toggle("primary", !shown.sign);
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    for (const [name, button] of Object.entries(buttons)) button.hidden = !shown[name];
    this.element.hidden =
      !this.caller.reviewer || !(Object.values(shown).some(Boolean) || this.#problems.element.firstChild);
    this.#why.hidden = !shown.undo;
    // Never to another button, which a second key press would then press.
    if (focused && focused.closest("[hidden]")) this.#focus({ preventScroll: true });

    if (this.#reason.value !== correction.reason) this.#reason.value = correction.reason;
    refill(
      this.#news,
      this.#done && note("good", this.#done.lead),
      isApart
        ? this.#explanations.conflict(draft)
        : hasNews && this.#explanations.whatChanged(this.#read, this.#unread()),
    );
    refill(
      this.#changes,
      draft && [h("h3", `Your changes to ${this.#explanations.titles([draft])}`), this.#explanations.ownChanges(draft)],
    );
    refill(
      this.#effects,
      draft && editor && this.#explanations.effectsOfSaving(draft),
      shown.sign && this.#explanations.effectsOfSigning(),
      this.#explanations.whyNoSignature(),
    );
  }
}
