// The review panel on a work-up's page: the reviewer's changes, and the buttons that save, sign and reject.
//
// A reviewer signs exactly what is on screen. Each request lists the outputs that were shown when its button was
// pressed, and editing is disabled while it is in flight. If someone else changes the outputs, the reviewer must
// acknowledge that before signing.

import { getJson, requestJson, submitOnce } from "../core/api.js";
import { awaitsFindings } from "../core/conversation.js";
import { announce, h, setChildren, updateChildren } from "../core/dom.js";
import { awaitsReview, canReject, canReview, jobsWithOutput, nextReviewPath, outputHashes } from "../core/review.js";
import { navigate } from "../core/router.js";
import { hasEnded, hasText } from "../core/runs.js";
import { jobKey } from "../core/stage-jobs.js";
import { AmendmentDraft } from "./amendment-draft.js";
import { describeEvent } from "./history-list.js";
import { askToReject } from "./reject-dialog.js";
import { ReviewMessages } from "./review-messages.js";
import { card, errorArea, field, noticeBox, textArea } from "./widgets.js";

const sameItems = (a, b) => a.join() === b.join();

export class ReviewPanel {
  // The work-up as the reviewer last acknowledged it, before any newer changes by other people.
  #acknowledged;
  // The notice of this reviewer's last action: `{lead, events}`, where `events` is the history's length after it.
  #lastAction = null;
  #messages;
  #rejectDialog;
  #release;
  #problems = errorArea();
  #notices = h("div.slot");
  #changes = h("div.slot", { role: "region", "aria-label": "Your changes" });
  #reason = textArea({ rows: 2, maxlength: 2000, oninput: () => (this.amendment.reason = this.#reason.value) });
  #reasonField = field("Reason", this.#reason, "It is kept with the amendment, and erased with it.");
  #effects = h("div.slot");
  #releaseOption = h("div.slot");

  /** `watcher` keeps the work-up up to date. `cards` are the StageCards, by `jobKey`. */
  constructor(workup, caller, config, cards, watcher) {
    Object.assign(this, { workup, caller, config, watcher });
    this.#acknowledged = workup;
    const { guard } = this.#problems;
    this.amendment = new AmendmentDraft(workup, caller, cards, { guard, onchange: () => this.#draw() });
    this.#messages = new ReviewMessages(this.amendment, config, cards);
    this.buttons = {
      acknowledge: h("button.primary", { onclick: () => this.#acknowledge() }, "I have read this"),
      apply: h("button.primary", { onclick: () => this.#apply() }, "Apply my changes to the current text"),
      sign: h("button.primary", { onclick: this.#actionHandler(() => this.#sign()) }),
      cosign: h("button", {
        onclick: this.#actionHandler(() => this.#postSignature(Object.values(this.#signatureToCosign().seen))),
      }),
      save: h("button", { onclick: this.#actionHandler(() => this.#save()) }, "Save"),
      undo: h("button", { onclick: () => this.amendment.editor.reset() }, "Undo all"),
      discard: h("button", { onclick: () => this.amendment.discard() }, "Discard my changes"),
      next: h("button", { onclick: guard(async () => navigate(await nextReviewPath(this.workup))) }, "Next to review"),
      reject: h("button.danger", { onclick: () => this.#reject() }, "Reject"),
    };
    const buttons = h("div.buttons", Object.values(this.buttons));
    const parts = [
      this.#notices,
      this.#changes,
      this.#reasonField,
      this.#effects,
      this.#problems.element,
      this.#releaseOption,
      buttons,
    ];
    this.element = card("Review", parts);
    this.element.classList.add("review-panel");
    this.element.tabIndex = -1;
  }

  update(workup) {
    for (const event of workup.history.slice(this.workup.history.length))
      announce(describeEvent(event, workup, this.config));
    this.workup = workup;
    if (!this.#unreadEvents().length || !canReview(workup) || (hasEnded(workup) && !this.#hasUnreadChanges()))
      this.#acknowledged = workup;
    if (!canReject(workup)) this.#rejectDialog?.close();
    const wasEditing = this.amendment.editor?.element.contains(document.activeElement);
    this.amendment.update(workup);
    this.#draw();
    // The editor closed while it had the focus, so the focus moves to this panel, which explains why.
    if (wasEditing && !this.amendment.editor) this.#focus();
  }

  /** Shows the response to an action on this page. The reviewer need not acknowledge their own change. */
  accept(workup) {
    const isOwn = ({ by }) => by === null || by === this.caller.name;
    if (workup.history.slice(this.#acknowledged.history.length).every(isOwn)) this.#acknowledged = workup;
    this.watcher.accept(workup);
  }

  #focus(options) {
    (this.element.hidden ? document.querySelector("h1") : this.element).focus(options);
  }

  #unreadEvents() {
    const isOwnTurn = ({ kind, by }) => by === this.caller.name && ["answer", "interview_end"].includes(kind);
    return this.workup.history
      .slice(this.#acknowledged.history.length)
      .filter((event) => event.by && !isOwnTurn(event));
  }

  #hasUnreadChanges() {
    return this.#unreadEvents().length > 0 && !sameItems(outputHashes(this.#acknowledged), outputHashes(this.workup));
  }

  #acknowledge() {
    this.#acknowledged = this.workup;
    setChildren(this.#problems.element);
    this.#draw();
  }

  /** The panel has shown how the draft's own stage changed. Changes to other stages must still be acknowledged. */
  #apply() {
    const others = (workup) =>
      workup.jobs.filter((job) => jobKey(job) !== jobKey(this.amendment.draft)).map(({ id }) => id);
    if (sameItems(others(this.#acknowledged), others(this.workup))) this.#acknowledged = this.workup;
    setChildren(this.#problems.element);
    this.amendment.apply();
  }

  /** Another reviewer's signature that covers only the first stages, if this reviewer has not signed those. */
  #signatureToCosign() {
    const total = jobsWithOutput(this.workup).length;
    const size = ({ seen }) => Object.keys(seen).length;
    return this.workup.review?.signatures.findLast((each) => size(each) < total && !this.#hasSigned(size(each)));
  }

  #hasSigned(stages) {
    const { signatures = [] } = this.workup.review ?? {};
    return signatures.some(({ by, seen }) => by === this.caller.name && Object.keys(seen).length >= stages);
  }

  #actionHandler(work) {
    return this.#problems.guard(async () => {
      const page = this.element.closest(".run");
      const pressed = document.activeElement;
      let failure;
      [page.inert, this.#lastAction] = [true, null];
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
      if (failure) await this.#throwExplained(failure);
    });
  }

  async #throwExplained(error) {
    if (this.amendment.editor?.showFieldErrors(error))
      error.message = "The amendment does not match the schema. See the marked fields.";
    if (error.code === "stale")
      error.message = "Someone else changed this work-up first, so nothing was saved or signed.";
    if (error.code === "release_gone") {
      const defaultRelease = (await getJson("v1/releases")).default;
      const box = h("input", {
        type: "checkbox",
        onchange: () => (this.#release = box.checked ? defaultRelease : undefined),
      });
      this.#release = undefined;
      setChildren(this.#releaseOption, h("label.option", box, `Continue on the default release, ${defaultRelease}`));
    }
    throw error;
  }

  async #save() {
    const { stage, index, text, reason } = this.amendment.draft;
    const body = { stage, index, text, reason, seen: outputHashes(this.workup), release: this.#release };
    const amended = await submitOnce(`v1/workups/${this.workup.id}/amend`, body);
    this.amendment.discard();
    this.#finish(amended, "Your amendment is saved.");
    return amended;
  }

  async #sign() {
    const [{ draft }, shown] = [this.amendment, outputHashes(this.workup)];
    if (!draft) return this.#postSignature(shown);
    const amended = await this.#save();
    const seen = outputHashes(amended);
    try {
      // A retried request returns the work-up as it is now, and someone else may have changed it in between.
      if (
        !sameItems(seen.slice(0, -1), shown.slice(0, -1)) ||
        jobsWithOutput(amended).at(-1).result?.text !== draft.text
      )
        throw new Error("The work-up has changed since.");
      await this.#postSignature(seen);
    } catch (error) {
      throw Object.assign(new Error(`Your signature was not confirmed. ${error.message}`), {
        code: error.code === "release_gone" && error.code,
      });
    }
  }

  async #postSignature(seen) {
    const signed = await requestJson("POST", `v1/workups/${this.workup.id}/sign`, {
      body: { seen, release: this.#release },
    });
    this.amendment.discard();
    this.#finish(signed, `You signed ${this.#messages.titles(signed.jobs.slice(0, seen.length))}.`);
  }

  #reject() {
    this.#rejectDialog = askToReject(this.workup, this.watcher, (rejected) => {
      this.#rejectDialog.addEventListener("close", () => this.buttons.next.focus());
      this.amendment.discard();
      setChildren(this.#problems.element);
      this.#finish(rejected, "You rejected it.");
    });
  }

  #finish(workup, lead) {
    this.#lastAction = { lead, events: workup.history.length };
    setChildren(this.#releaseOption);
    this.accept(workup);
  }

  #draw() {
    const { workup, buttons, amendment } = this;
    const { draft, editor } = amendment;
    const outputs = jobsWithOutput(workup);
    const [hasUnreadChanges, isDraftDetached] = [this.#hasUnreadChanges(), Boolean(draft) && !editor];
    const isReady =
      canReview(workup) && hasEnded(workup) && outputs.length > 0 && !hasUnreadChanges && !isDraftDetached;
    const canSign = isReady && (["succeeded", "needs_review"].includes(workup.status) || awaitsFindings(workup));
    const cosigned = this.#signatureToCosign();
    if (workup.history.slice(this.#lastAction?.events).some(({ by }) => by) || draft) this.#lastAction = null;
    if (!workup.jobs.every(hasText)) setChildren(this.#problems.element);
    const shown = {
      acknowledge: hasUnreadChanges && !isDraftDetached,
      apply: isDraftDetached && amendment.canApply,
      sign: canSign && (draft ? draft.job_id === outputs.at(-1).id : !this.#hasSigned(outputs.length)),
      cosign: canSign && !draft && cosigned,
      save: isReady && draft,
      undo: draft && editor,
      discard: isDraftDetached,
      next: this.#lastAction && !awaitsReview(workup),
      reject: canReject(workup),
    };
    const isSigned = workup.review?.state === "signed";
    buttons.sign.textContent = draft ? "Save and sign" : isSigned ? "Co-sign" : "Sign";
    buttons.cosign.textContent = cosigned
      ? `Co-sign ${this.#messages.titles(outputs.filter(({ id }) => id in cosigned.seen))}`
      : "";
    buttons.save.classList.toggle("primary", !shown.sign);
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    for (const [name, button] of Object.entries(buttons)) button.hidden = !shown[name];
    this.element.hidden =
      !this.caller.reviewer || !(Object.values(shown).some(Boolean) || this.#problems.element.firstChild);
    this.#reasonField.hidden = !shown.undo;
    // The focus never moves to another button, because a second key press would activate that button.
    if (focused && focused.closest("[hidden]")) this.#focus({ preventScroll: true });

    if (this.#reason.value !== amendment.reason) this.#reason.value = amendment.reason;
    updateChildren(
      this.#notices,
      this.#lastAction && noticeBox("good", this.#lastAction.lead),
      isDraftDetached
        ? this.#messages.conflict(draft)
        : hasUnreadChanges && this.#messages.whatChanged(this.#acknowledged, this.#unreadEvents()),
    );
    updateChildren(
      this.#changes,
      draft && [h("h3", `Your changes to ${this.#messages.titles([draft])}`), this.#messages.ownChanges(draft)],
    );
    updateChildren(
      this.#effects,
      draft && editor && this.#messages.effectsOfSaving(draft),
      shown.sign && this.#messages.effectsOfSigning(),
      this.#messages.whyNoSignature(),
    );
  }
}
