// The card for entering the findings that a work-up needs before it can run a stage.

import { submitOnce } from "../core/api.js";
import { awaitsFindings } from "../core/conversation.js";
import { h } from "../core/dom.js";
import { replyStorage } from "../core/drafts.js";
import { hasText, resumeCount } from "../core/runs.js";
import { ReplyForm } from "./reply-form.js";

export class FindingsCard {
  /** `page` is the same as for `InterviewChat`. */
  constructor(workup, stage, page) {
    Object.assign(this, { workup, stage, page });
    const title = page.config.title(stage);
    const send = (text) =>
      submitOnce(`v1/workups/${workup.id}/resume`, { inputs: { [stage]: text } }, resumeCount(this.workup)).catch(
        (error) => {
          if (error.code === "release_gone")
            error.message = "Its release is retired. Press Cancel, then Resume on another.";
          throw error;
        },
      );
    this.reply = new ReplyForm(replyStorage(workup.id, `findings ${stage}`, page.caller.name), page, {
      label: `Findings for ${title}`,
      hint: `${title} runs once you send them. If there are none, say so.`,
      button: "Send findings",
      send,
    });
    this.element = h("div.card.findings", this.reply.element);
  }

  /** `request` is the work-up's request, once it has loaded. */
  update(workup, request) {
    const { stage } = this;
    const isOpen = awaitsFindings(workup) && workup.waiting_for.stage === stage;
    const given = request?.inputs?.[stage];
    this.workup = workup;
    this.reply.update({
      awaited: isOpen ? stage : null,
      isOpen,
      isKept: workup.jobs.every(hasText),
      received: () => given,
      whyStale: () => (given ? "Other findings were sent first." : "The work-up no longer waits for these findings."),
      onhide: () => this.page.focus(stage),
    });
  }
}
