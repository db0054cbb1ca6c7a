// The card on which a work-up that waits before a stage is given that stage's findings.

import { create } from "../core/api.js";
import { awaitsFindings } from "../core/conversation.js";
import { h } from "../core/dom.js";
import { replyOf } from "../core/drafts.js";
import { isKept, resumeCount } from "../core/stages.js";
import { Reply } from "./reply.js";

export class Findings {
  /** `page` is as for a `Chat`. */
  constructor(workup, stage, page) {
    Object.assign(this, { workup, stage, page });
    const title = page.config.title(stage);
    const send = (text) =>
      create(`v1/workups/${workup.id}/resume`, { inputs: { [stage]: text } }, resumeCount(this.workup)).catch(
        (error) => {
          if (error.code === "release_gone")
            error.message = "Its release is retired. Press Cancel, then Resume on another.";
          throw error;
        },
      );
    this.reply = new Reply(replyOf(workup.id, `findings ${stage}`, page.caller.name), page, {
      label: `Findings for ${title}`,
      hint: `${title} runs once you send them. If there are none, say so.`,
      button: "Send findings",
      send,
    });
    this.element = h("div.card.findings", this.reply.element);
  }

  /** `request` is the work-up's, once that has been read. */
  update(workup, request) {
    const { stage } = this;
    const isOpen = awaitsFindings(workup) && workup.waiting_for.stage === stage;
    const given = request?.inputs?.[stage];
    this.workup = workup;
    this.reply.update({
      awaited: isOpen ? stage : null,
      isOpen,
      isKept: workup.jobs.every(isKept),
      received: () => given,
      whyStale: () => (given ? "Other findings were sent first." : "The work-up no longer waits for these findings."),
      onhide: () => this.page.focus(stage),
    });
  }
}
