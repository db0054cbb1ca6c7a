// An interview stage's card: the model's questions, the patient's answers, and the form for the next answer.

import { call, READ_TIMEOUT } from "../core/api.js";
import { awaitsAnswer, endOf, openInterview } from "../core/conversation.js";
import { fill, h, refill } from "../core/dom.js";
import { replyOf } from "../core/drafts.js";
import { count } from "../core/format.js";
import { isKept } from "../core/stages.js";
import { caveats, stagePill } from "./outcome.js";
import { Question } from "./question.js";
import { Reply } from "./reply.js";
import { ask } from "./widgets.js";

export class Chat {
  #questions = new Map();
  #ending;
  // Where this card last left the page. A reader who has scrolled from there is not moved.
  #scrolledTo = 0;
  #step = h("span.step");
  #status = h("span.state");
  #gone = h("div.slot");
  #log = h("ol.chat", { "aria-label": "Questions and answers" });
  #remark = h("div.slot");
  // A screen reader hears each question once, when it is whole. The page's own announcer would outlast an erasure.
  #spoken = h("div.unseen", { role: "status" });

  /**
   * `page` has the `config`, the `caller` and the `signal`. Its `accept` shows an answer of the API, `refresh` reads
   * the work-up again, `focus` goes to a stage's card, and `contextOf` gives what a job's model was asked.
   */
  constructor(workup, stage, page) {
    Object.assign(this, { workup, stage, page });
    const title = page.config.title(stage);
    if (page.caller.controls(workup)) {
      this.reply = new Reply(replyOf(workup.id, `answer ${stage}`, page.caller.name), page, {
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
      h("div.body", this.#gone, this.#log, this.#remark, this.reply?.element, this.#spoken),
    );
    const resizes = new ResizeObserver(() => this.#keepInView());
    resizes.observe(this.element);
    page.signal.addEventListener("abort", () => resizes.disconnect());
  }

  /** `step` is this stage's, from `stepsOf`. */
  update(workup, step) {
    const { jobs } = step;
    const isOpen = openInterview(workup) === this.stage;
    const awaited = isOpen && awaitsAnswer(workup) ? jobs.at(-1) : undefined;
    Object.assign(this, { workup, jobs });
    fill(this.#step, workup.stages.indexOf(this.stage) + 1);
    refill(this.#status, stagePill(workup, step, this.page.config));
    refill(this.#gone, !jobs.some(isKept) && caveats(jobs.at(-1)));
    this.#drawQuestions(jobs.some(isKept) ? jobs : [], awaited);
    refill(this.#remark, jobs.every(isKept) && this.#remarks(isOpen));
    if (!isOpen) this.#ending?.close();
    this.reply?.update({
      awaited: awaited?.id,
      isOpen,
      isKept: workup.jobs.every(isKept),
      received: (id) => jobs.find((job) => job.id === id)?.answer,
      whyStale: (id) => this.#whyStale(jobs.find((job) => job.id === id)),
      onhide: () => this.element.focus({ preventScroll: true }),
    });
    const spoken = awaited?.question ? `Model's question ${awaited.turn}: ${awaited.question}` : "";
    if (spoken !== this.#spoken.textContent) this.#spoken.textContent = spoken;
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
        this.#questions.set(job.id, new Question(this.page));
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
    const answers = count(this.jobs.filter((job) => job.answer).length, "answer");
    return endOf(this.workup, this.stage) && h("p.hint", `The interview ended after ${answers}.`);
  }

  #whyStale(job) {
    if (job?.answer)
      return `Question ${job.turn} already has another answer, as from another tab. You can read it above.`;
    if (endOf(this.workup, this.stage)) return "The interview has ended.";
    return openInterview(this.workup)
      ? "The interview has started again."
      : "The work-up no longer waits for an answer.";
  }

  #post(fields) {
    const body = { turn: this.jobs.at(-1).turn, ...fields };
    return call("POST", `v1/workups/${this.workup.id}/turns`, { body, timeout: READ_TIMEOUT });
  }

  #askToEnd() {
    const isAnswering = Boolean(this.reply.text);
    this.#ending = ask({
      title: "End the interview?",
      content: h(
        "p",
        isAnswering && "What you have typed is sent as the last answer. ",
        "No more questions are asked, and the work-up goes on with the answers so far.",
      ),
      button: h("button.primary", isAnswering ? "Send and end" : "End it"),
      work: () => this.reply.deliver((text) => this.#post({ text: text || undefined, done: true })),
    });
    // The button that opened the dialog may have gone.
    this.#ending.addEventListener("close", () => this.reply.buttons.hidden && this.element.focus());
  }
}
