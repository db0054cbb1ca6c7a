// A run's cards in order: a chat for each interview, a card for each fan-out item, and a card for each other stage.

import { h } from "../core/dom.js";
import { hasEnded, jobsByStage } from "../core/runs.js";
import { jobKey } from "../core/stage-jobs.js";
import { FindingsCard } from "./findings-card.js";
import { InterviewChat } from "./interview-chat.js";
import { StageCard } from "./stage-card.js";

export class CardList {
  element = h("div.stack");
  // The StageCards, by `jobKey`. Chats and findings cards are kept by stage.
  outputs = new Map();
  #chats = new Map();
  #findings = new Map();

  /**
   * `page` has what `InterviewChat` needs, plus the `caseViewer` and `streamed`, which returns a running job's text.
   */
  constructor(page) {
    this.page = { ...page, focus: (stage) => this.#focus(stage) };
  }

  /** `inputs` holds each job's model input, by job id. */
  update(run, request, inputs) {
    const { page } = this;
    const elements = [];
    const place = (cards, key, make) => {
      if (!cards.has(key)) cards.set(key, make());
      elements.push(cards.get(key).element);
      return cards.get(key);
    };
    for (const step of jobsByStage(run)) {
      const { stage, jobs } = step;
      if (run.jobs && page.caller.controls(run) && page.config.find(stage)?.needs_input)
        place(this.#findings, stage, () => new FindingsCard(run, stage, page)).update(run, request);
      if (run.jobs && jobs[0]?.turn)
        place(this.#chats, stage, () => new InterviewChat(run, stage, page)).update(run, step);
      else {
        for (const job of jobs.length ? jobs : [undefined]) {
          const make = () => new StageCard(job ?? step, page.config, page.caseViewer);
          place(this.outputs, jobKey(job ?? step), make).update(run, job, inputs.get(job?.id));
        }
      }
      for (const job of jobs) if (!hasEnded(job)) this.stream(job.id);
    }
    this.#arrange(elements);
  }

  stream(id) {
    const streamed = this.page.streamed(id);
    for (const card of this.outputs.values()) if (card.job?.id === id) card.stream(streamed);
    for (const chat of this.#chats.values()) chat.stream(id, streamed);
  }

  #focus(stage) {
    const card = this.#chats.get(stage) ?? [...this.outputs.values()].find((each) => each.stage === stage);
    card?.element.focus({ preventScroll: true });
  }

  /** Cards are added and removed in place, since one that is moved loses the focus. */
  #arrange(elements) {
    const focused = [];
    for (const cards of [this.outputs, this.#chats, this.#findings]) {
      for (const [key, { element, stage }] of cards) {
        if (elements.includes(element)) continue;
        if (element.contains(document.activeElement)) focused.push(stage);
        element.remove();
        cards.delete(key);
      }
    }
    elements.forEach((element, place) => {
      if (this.element.children[place] !== element) this.element.insertBefore(element, this.element.children[place]);
    });
    focused.forEach((stage) => this.#focus(stage));
  }
}
