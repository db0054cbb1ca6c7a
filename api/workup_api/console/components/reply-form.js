// The form for an answer or for findings. Its text survives a reload until the server has received it.
//
// The draft records its subject: the question or stage that it was typed for. If the work-up moves on, the text stays
// in the form, and is sent for another subject only if its author confirms that.

import { h, setChildren, updateChildren } from "../core/dom.js";
import { errorArea, field, noticeBox, textArea } from "./widgets.js";

export class ReplyForm {
  // `{subject, text}` or null. The subject is null for text that was typed before its question came.
  #draft;
  #state = {};
  #isSending = false;
  #problems = errorArea();
  #staleNotice = h("div.slot", { role: "alert" });

  /**
   * `stored` keeps the draft. `send` is given the text, and resolves with the work-up, for `page.accept`.
   * `others` are more buttons. With `isChat`, Enter sends.
   */
  constructor(stored, page, { label, hint, button, others, isChat, send }) {
    Object.assign(this, { stored, page });
    this.#draft = stored.read();
    const onkeydown = (event) => {
      if (!isChat || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!event.repeat) this.element.requestSubmit(this.button);
    };
    const oninput = () => this.#saveDraft(this.#draft?.subject ?? this.#state.awaited ?? null);
    this.area = textArea({ rows: isChat ? 2 : 5, required: true, enterkeyhint: isChat && "send", onkeydown, oninput });
    this.area.value = this.#draft?.text ?? "";
    this.button = h("button.primary", button);
    this.buttons = h("div.buttons", this.button, others);
    const submit = async () => {
      this.area.focus({ preventScroll: true });
      if (this.#isStale()) return this.#staleNotice.querySelector("button").focus();
      if (!this.#state.awaited) throw new Error("The model is still writing its question. Your text is kept.");
      if (!this.text) throw new Error("There is no text to send.");
      await this.deliver(send);
    };
    const parts = [this.#staleNotice, field(label, this.area, hint), this.#problems.element, this.buttons];
    this.element = h("form.reply.stack", { onsubmit: this.#problems.guard(submit) }, parts);
  }

  /** What can be sent now, or "". */
  get text() {
    return this.#state.awaited && !this.#isStale() ? this.area.value.trim() : "";
  }

  /**
   * `awaited` is the subject that the work-up waits for. `isOpen` is true if there is one now or there will be soon.
   * `received` returns the server's text for a subject, and `whyStale` explains why a subject is no longer awaited.
   */
  update(state) {
    this.#state = state;
    const draft = this.#draft;
    if (draft && (!state.isKept || state.received(draft.subject) === draft.text.trim())) this.#clear();
    else if (draft && !draft.subject && state.awaited) this.#saveDraft(state.awaited);
    this.#draw();
  }

  /** Calls `send` with `text`, which is kept unless that succeeds. */
  async deliver(send) {
    const { text } = this;
    this.area.readOnly = this.#isSending = true;
    try {
      const workup = await send(text);
      if (text) this.#clear();
      this.page.accept(workup);
    } catch (error) {
      if (!error.isTransient) await this.page.refresh();
      // The refresh showed that the server has the text after all, or the form now explains why it came too late.
      if (text && (!this.#draft || this.#isStale())) return;
      if (text && error.isTransient) error.message += " Your text is kept. Send it again: it counts only once.";
      throw error;
    } finally {
      this.area.readOnly = this.#isSending = false;
      this.#draw();
    }
  }

  #isStale() {
    const { awaited, isOpen } = this.#state;
    return Boolean(this.#draft) && (this.#draft.subject ? this.#draft.subject !== awaited : !isOpen);
  }

  #saveDraft(subject) {
    this.#draft = this.area.value ? { subject, text: this.area.value } : null;
    this.stored.write(this.#draft);
    this.#draw();
  }

  #clear() {
    this.area.value = "";
    setChildren(this.#problems.element);
    this.#saveDraft(null);
  }

  #draw() {
    const { awaited, isOpen, whyStale, onhide } = this.#state;
    const isStale = this.#isStale() && !this.#isSending;
    const choose = (change) => () => (this.area.focus(), change());
    const use = h(
      "button",
      { type: "button", onclick: choose(() => this.#saveDraft(this.#state.awaited)) },
      "Use it for the new question",
    );
    const discard = h("button", { type: "button", onclick: choose(() => this.#clear()) }, "Discard it");
    const why = isStale && `${whyStale(this.#draft.subject)} It is kept below.`;
    updateChildren(
      this.#staleNotice,
      isStale && noticeBox("warn", "Your text was not sent.", why, h("div.buttons", awaited && use, discard)),
    );
    if (isStale) setChildren(this.#problems.element);
    const hadFocus = this.element.contains(document.activeElement);
    this.buttons.hidden = !isOpen;
    this.element.hidden = !isOpen && !this.#draft;
    if (hadFocus && document.activeElement.closest("[hidden]")) {
      if (this.element.hidden) onhide();
      else this.area.focus();
    }
  }
}
