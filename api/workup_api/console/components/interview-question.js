// One interview question with its answer. A reviewer's amendment is shown beside the question, never in its place.

import { getJson, submitOnce } from "../core/api.js";
import { displayName } from "../core/display-names.js";
import { announce, h, updateChildren } from "../core/dom.js";
import { awaitsReview, canReview } from "../core/review.js";
import { hasEnded, hasText } from "../core/runs.js";
import { parsePartialJson } from "../output/json.js";
import { CaseViewer } from "./case-viewer.js";
import { OutputEditor } from "./output-editor.js";
import { quoteExcerpts } from "./quote-excerpts.js";
import { outputNotices } from "./run-status.js";
import { renderJobOutput } from "./stage-card.js";
import { errorArea, field, noticeBox, openDialog, textArea } from "./widgets.js";

/** The question in a possibly incomplete output: the whole text, or the `question` field if it is JSON. */
function extractQuestion(text) {
  if (!/^\s*\{/.test(text)) return text.trim();
  const question = parsePartialJson(text)?.get("question");
  return typeof question === "string" ? question : "";
}

const hasOtherFields = ({ result }) => Object.keys(result.json ?? {}).some((name) => name !== "question");

export class InterviewQuestion {
  #streamed;
  // The job that holds the reviewer's amendment, and the id that was last requested.
  #amendment;
  #amendmentId;
  #dialog;
  #problems = errorArea();
  #label = h("p.speaker");
  #words = h("p", { dir: "auto" });
  #notes = h("div.slot");
  #output = h("div");
  #fullOutput = h("details.more", h("summary", "Whole output"), this.#output);
  #amendButton = h("button.quiet", { onclick: this.#problems.guard(() => this.#askToAmend()) }, "Amend");
  #answer = h("div.bubble.answer");
  element = h(
    "li",
    h("div.bubble.question", h("div.top", this.#label, this.#amendButton), this.#words, this.#fullOutput),
    this.#notes,
    this.#problems.element,
    this.#answer,
  );

  /** `page` is the same as for `InterviewChat`. */
  constructor(page) {
    this.page = page;
  }

  /** `id` is an element id for the question that awaits an answer, so that the form can refer to it. */
  update(workup, job, id) {
    const isNewlyHeld = awaitsReview(workup) && job.held.length > 0 && !(this.workup && awaitsReview(this.workup));
    Object.assign(this, { workup, job });
    if (id) this.#words.id = id;
    else this.#words.removeAttribute("id");
    if (isNewlyHeld) this.#fullOutput.open = true;
    this.#loadAmendment();
    this.#draw();
  }

  /** `streamed` is the running job's `{text, reasoning}` so far. */
  stream(streamed) {
    this.#streamed = streamed;
    this.#draw();
  }

  remove() {
    this.#dialog?.close();
    this.element.remove();
  }

  async #loadAmendment() {
    const id = hasText(this.job) ? this.job.correction : null;
    if (id === this.#amendmentId) return;
    [this.#amendmentId, this.#amendment] = [id, undefined];
    if (!id) return;
    // After a failure, the next update asks again.
    const found = await getJson(`v1/jobs/${id}`, this.page.signal).catch(() => (this.#amendmentId = undefined));
    if (id === this.#amendmentId) this.#amendment = found;
    this.#draw();
  }

  #draw() {
    const { job, workup, page } = this;
    const isUnasked = job.result && !job.question;
    const name = isUnasked ? "Model's last output" : `Model's question ${job.turn ?? ""}`.trim();
    updateChildren(
      this.#label,
      h("a", { href: `#/jobs/${job.id}` }, name),
      isUnasked && h("mark.flag.plain", "Not put to the patient"),
      job.held.length > 0 && !job.signatures.length && awaitsReview(workup) && h("mark.flag.warn", "Not signed"),
    );
    const soFar = !hasEnded(job) && (extractQuestion(this.#streamed?.text ?? "") || h("span.nothing", "Writing…"));
    updateChildren(this.#words, job.question ?? soFar);
    this.#words.ariaBusy = !hasEnded(job);
    this.#fullOutput.hidden = !job.result || !(isUnasked || hasOtherFields(job));
    updateChildren(this.#output, !this.#fullOutput.hidden && renderJobOutput(job, page.config.find(job.stage)?.schema));
    updateChildren(this.#notes, outputNotices(job), hasText(job) && job.correction && this.#amendmentNotice());
    updateChildren(this.#answer, job.answer && [h("p.speaker", "Patient"), h("p", { dir: "auto" }, job.answer)]);
    this.#amendButton.hidden = !(page.caller.reviewer && canReview(workup) && job.result);
    this.#amendButton.ariaLabel = `Amend question ${job.turn}`;
    if (this.#amendButton.hidden) this.#dialog?.close();
  }

  #amendmentNotice() {
    const { amended_by, result, reason } = this.#amendment ?? {};
    return noticeBox(
      "plain",
      amended_by ? `Amended for the dataset by ${displayName(amended_by)}.` : "Amended for the dataset.",
      this.job.question && "The patient was asked the model's words above. ",
      result && h("blockquote", { dir: "auto" }, extractQuestion(result.text) || result.text),
      reason && [h("bdi", reason), " "],
      h("a", { href: `#/jobs/${this.job.correction}` }, "See the amendment."),
    );
  }

  async #askToAmend() {
    const { job, workup, page } = this;
    const [{ request, shown }, latest] = await Promise.all([
      page.contextOf(job),
      job.correction ? getJson(`v1/jobs/${job.correction}`) : job,
    ]);
    if (!request || !shown || !latest.result) throw new Error("The question's input could not be read.");
    const caseViewer = new CaseViewer(page.config, page.signal);
    caseViewer.show(shown);
    const editor = new OutputEditor(latest, request, latest.result.text, {
      caseViewer,
      excerpts: (quote) => quoteExcerpts(quote, request, caseViewer.turns),
      release: job.release,
      onchange: () => {},
    });
    const reason = textArea({ rows: 2, maxlength: 2000 });
    const work = async () => {
      if (!editor.isChanged) throw new Error("Nothing has been changed.");
      const body = { stage: job.stage, turn: job.turn, text: editor.text, reason: reason.value };
      const amended = await submitOnce(`v1/workups/${workup.id}/amend`, body).catch((error) => {
        if (editor.showFieldErrors(error))
          error.message = "The amendment does not match the schema. See the marked fields.";
        throw error;
      });
      page.accept(amended);
      announce("Your amendment is saved.");
    };
    this.#dialog = openDialog({
      title: `Amend question ${job.turn} for the dataset`,
      content: [
        h(
          "p.muted",
          "Write what the model should have asked after this. The record keeps the original question, and nothing runs again.",
        ),
        caseViewer.element,
        editor.element,
        field("Reason", reason, "It is kept with the amendment, and erased with it."),
      ],
      button: h("button.primary", "Save amendment"),
      work,
    });
    caseViewer.element.lastChild.scrollTop = caseViewer.element.lastChild.scrollHeight;
    editor.element.querySelector("textarea, select, input")?.focus();
  }
}
