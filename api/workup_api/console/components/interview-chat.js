// An interview stage's card: the model's questions, the patient's answers, and the form for the next answer.

import { READ_TIMEOUT_SECONDS, requestJson } from "../core/api.js";
import { awaitsAnswer, interviewEndEvent, openInterviewStage } from "../core/conversation.js";
import { h, setChildren, updateChildren } from "../core/dom.js";
import { replyStorage } from "../core/drafts.js";
import { formatCount } from "../core/format.js";
import { hasText } from "../core/runs.js";
import { InterviewQuestion } from "./interview-question.js";
import { ReplyForm } from "./reply-form.js";
import { outputNotices, stageBadges } from "./run-status.js";
import { openDialog } from "./widgets.js";

export class InterviewChat {
  #questions = new Map();
  #endDialog;
  // The scroll position that this card last set. If the user has scrolled away from it, the card stops scrolling.
  #scrolledTo = 0;
  #step = h("span.step");
  #status = h("span.state");
  #erasedNotice = h("div.slot");
  #log = h("ol.chat", { "aria-label": "Questions and answers" });
  #remark = h("div.slot");
  // Announces each complete question once. The page's shared announcer would keep the text after an erasure.
  #announcer = h("div.visually-hidden", { role: "status" });

  /**
   * `page` has the `config`, `caller` and `signal`, and four functions: `accept` shows an API response, `refresh` reads
   * the work-up again, `focus` moves to a stage's card, and `contextOf` returns a job's model input.
   */
  constructor(workup, stage, page) {
    Object.assign(this, { workup, stage, page });
    const title = page.config.title(stage);
    if (page.caller.controls(workup)) {
      this.reply = new ReplyForm(replyStorage(workup.id, `answer ${stage}`, page.caller.name), page, {
        label: "Patient's answer",
        hint: "Enter sends it. Shift and Enter start a new line.",
        button: "Send",
        others: h("button", { type: "button", onclick: () => this.#askToEnd() }, "End interview"),
        isChat: true,
        send: (text) => this.#post({ text }),
      });
      this.reply.area.setAttribute("aria-describedby", `question-${stage} ${this.reply.area.id}-hint`);
    }
    this.element = h(
      "section.card.stage",
      { "aria-label": title, tabindex: -1 },
      h("header", this.#step, h("h2", title), this.#status),
      h("div.body", this.#erasedNotice, this.#log, this.#remark, this.reply?.element, this.#announcer),
    );
    const resizes = new ResizeObserver(() => this.#keepInView());
    resizes.observe(this.element);
    page.signal.addEventListener("abort", () => resizes.disconnect());
  }

  /** `step` is this stage's entry from `jobsByStage`. */
  update(workup, step) {
    const { jobs } = step;
    const isOpen = openInterviewStage(workup) === this.stage;
    const awaited = isOpen && awaitsAnswer(workup) ? jobs.at(-1) : undefined;
    Object.assign(this, { workup, jobs });
    setChildren(this.#step, workup.stages.indexOf(this.stage) + 1);
    updateChildren(this.#status, stageBadges(workup, step, this.page.config));
    updateChildren(this.#erasedNotice, !jobs.some(hasText) && outputNotices(jobs.at(-1)));
    this.#drawQuestions(jobs.some(hasText) ? jobs : [], awaited);
    updateChildren(this.#remark, jobs.every(hasText) && this.#remarks(isOpen));
    if (!isOpen) this.#endDialog?.close();
    this.reply?.update({
      awaited: awaited?.id,
      isOpen,
      isKept: workup.jobs.every(hasText),
      received: (id) => jobs.find((job) => job.id === id)?.answer,
      whyStale: (id) => this.#whyStale(jobs.find((job) => job.id === id)),
      onhide: () => this.element.focus({ preventScroll: true }),
    });
    const spoken = awaited?.question ? `Model's question ${awaited.turn}: ${awaited.question}` : "";
    if (spoken !== this.#announcer.textContent) this.#announcer.textContent = spoken;
  }

  stream(id, streamed) {
    this.#questions.get(id)?.stream(streamed);
  }

  #drawQuestions(jobs, awaited) {
    for (const [id, question] of this.#questions) {
      if (jobs.some((job) => job.id === id)) continue;
      question.remove();
      this.#questions.delete(id);
    }
    for (const job of jobs) {
      if (!this.#questions.has(job.id)) {
        this.#questions.set(job.id, new InterviewQuestion(this.page));
        this.#log.append(this.#questions.get(job.id).element);
      }
      this.#questions.get(job.id).update(this.workup, job, job === awaited && `question-${this.stage}`);
    }
    this.#log.hidden = !jobs.length;
  }

  /** On a phone the form starts below the screen, and each question pushes it down. */
  #keepInView() {
    const form = this.reply?.element;
    if (!form || !this.element.isConnected) return;
    if (scrollY !== this.#scrolledTo && !form.contains(document.activeElement)) return;
    form.scrollIntoView({ block: "nearest" });
    this.#scrolledTo = scrollY;
  }

  #remarks(isOpen) {
    if (isOpen) return !this.reply && h("p.hint", "Only its submitter or an admin can answer.");
    if (this.workup.replay_of)
      return h("p.hint", "The replay wrote these questions again. The answers are those that were recorded.");
    const answers = formatCount(this.jobs.filter((job) => job.answer).length, "answer");
    return interviewEndEvent(this.workup, this.stage) && h("p.hint", `The interview ended after ${answers}.`);
  }

  #whyStale(job) {
    if (job?.answer)
      return `Question ${job.turn} already has another answer, perhaps from another tab. You can read it above.`;
    if (interviewEndEvent(this.workup, this.stage)) return "The interview has ended.";
    return openInterviewStage(this.workup)
      ? "The interview has started again."
      : "The work-up no longer waits for an answer.";
  }

  #post(fields) {
    const body = { turn: this.jobs.at(-1).turn, ...fields };
    return requestJson("POST", `v1/workups/${this.workup.id}/turns`, { body, timeout: READ_TIMEOUT_SECONDS });
  }

  #askToEnd() {
    const isAnswering = Boolean(this.reply.text);
    this.#endDialog = openDialog({
      title: "End the interview?",
      content: h(
        "p",
        isAnswering && "What you have typed is sent as the last answer. ",
        "No more questions are asked, and the work-up continues with the answers so far.",
      ),
      button: h("button.primary", isAnswering ? "Send and end" : "End it"),
      work: () => this.reply.deliver((text) => this.#post({ text: text || undefined, done: true })),
    });
    // The button that opened the dialog may have gone.
    this.#endDialog.addEventListener("close", () => this.reply.buttons.hidden && this.element.focus());
  }
}
