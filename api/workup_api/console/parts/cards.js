// A run's cards, in order: a chat for an interview, one for each item of a fan-out, and else one for each stage.

import { h } from "../core/dom.js";
import { hasEnded, stepsOf } from "../core/stages.js";
import { keyOf } from "../core/steps.js";
import { Chat } from "./chat.js";
import { Findings } from "./findings.js";
import { StageCard } from "./stage.js";

export class Cards {
  element = h("div.stack");
  // The StageCards, by `keyOf` their jobs. Chats and forms for findings are by stage.
  outputs = new Map();
  #chats = new Map();
  #findings = new Map();

  /** `page` is as a `Chat` needs it, with the `source` and with `streamed`, which gives a running job's text. */
  constructor(page) {
    this.page = { ...page, focus: (stage) => this.#focus(stage) };
  }

  /** `inputs` has what each job's model was given, by the job's id. */
  update(run, request, inputs) {
    const { page } = this;
    const elements = [];
    const place = (cards, key, make) => {
      if (!cards.has(key)) cards.set(key, make());
      elements.push(cards.get(key).element);
      return cards.get(key);
    };
    for (const step of stepsOf(run)) {
      const { stage, jobs } = step;
      if (run.jobs && page.caller.controls(run) && page.config.find(stage)?.needs_input)
        place(this.#findings, stage, () => new Findings(run, stage, page)).update(run, request);
      if (run.jobs && jobs[0]?.turn) place(this.#chats, stage, () => new Chat(run, stage, page)).update(run, step);
      else {
        for (const job of jobs.length ? jobs : [undefined]) {
          const make = () => new StageCard(job ?? step, page.config, page.source);
          place(this.outputs, keyOf(job ?? step), make).update(run, job, inputs.get(job?.id));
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
