// One question of an interview, with its answer. A reviewer's correction is shown beside it, and never in its place.

import { create, get } from "../core/api.js";
import { announce, h, refill } from "../core/dom.js";
import { shownName } from "../core/names.js";
import { canReview, isWaiting } from "../core/review.js";
import { hasEnded, isKept } from "../core/stages.js";
import { readJson } from "../output/json.js";
import { Editor } from "./editor.js";
import { excerptsOf } from "./excerpts.js";
import { caveats } from "./outcome.js";
import { Source } from "./source.js";
import { outputOf } from "./stage.js";
import { ask, field, note, problems, textArea } from "./widgets.js";

/** Of an output that may still be incomplete: its text, or the `question` field of its JSON. */
function questionIn(text) {
  if (!/^\s*\{/.test(text)) return text.trim();
  const question = readJson(text)?.get("question");
  return typeof question === "string" ? question : "";
}

const hasOtherFields = ({ result }) => Object.keys(result.json ?? {}).some((name) => name !== "question");

export class Question {
  #streamed;
  // The job that holds the reviewer's correction, and the id that was last asked for.
  #correction;
  #correctionId;
  #dialog;
  #problems = problems();
  #label = h("p.speaker");
  #words = h("p", { dir: "auto" });
  #notes = h("div.slot");
  #output = h("div");
  #whole = h("details.more", h("summary", "Whole output"), this.#output);
  #correct = h("button.quiet", { onclick: this.#problems.guard(() => this.#askToCorrect()) }, "Correct");
  #answer = h("div.bubble.answer");
  element = h(
    "li",
    h("div.bubble.question", h("div.top", this.#label, this.#correct), this.#words, this.#whole),
    this.#notes,
    this.#problems.element,
    this.#answer,
  );

  /** `page` is the `Chat`'s. */
  constructor(page) {
    this.page = page;
  }

  /** The question that waits for its answer has an `id`, by which the form refers to it. */
  update(workup, job, id) {
    const isNewlyHeld = isWaiting(workup) && job.held.length > 0 && !(this.workup && isWaiting(this.workup));
    Object.assign(this, { workup, job });
    if (id) this.#words.id = id;
    else this.#words.removeAttribute("id");
    if (isNewlyHeld) this.#whole.open = true;
    this.#loadCorrection();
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

  async #loadCorrection() {
    const id = isKept(this.job) ? this.job.correction : null;
    if (id === this.#correctionId) return;
    [this.#correctionId, this.#correction] = [id, undefined];
    if (!id) return;
    // After a failure, the next update asks again.
    const found = await get(`v1/jobs/${id}`, this.page.signal).catch(() => (this.#correctionId = undefined));
    if (id === this.#correctionId) this.#correction = found;
    this.#draw();
  }

  #draw() {
    const { job, workup, page } = this;
    const isUnasked = job.result && !job.question;
    const name = isUnasked ? "Model's last output" : `Model's question ${job.turn ?? ""}`.trim();
    refill(
      this.#label,
      h("a", { href: `#/jobs/${job.id}` }, name),
      isUnasked && h("mark.flag.plain", "Not put to the patient"),
      job.held.length > 0 && !job.signatures.length && isWaiting(workup) && h("mark.flag.warn", "Not signed"),
    );
    const soFar = !hasEnded(job) && (questionIn(this.#streamed?.text ?? "") || h("span.nothing", "Writing…"));
    refill(this.#words, job.question ?? soFar);
    this.#words.ariaBusy = !hasEnded(job);
    this.#whole.hidden = !job.result || !(isUnasked || hasOtherFields(job));
    refill(this.#output, !this.#whole.hidden && outputOf(job, page.config.find(job.stage)?.schema));
    refill(this.#notes, caveats(job), isKept(job) && job.correction && this.#correctionNote());
    refill(this.#answer, job.answer && [h("p.speaker", "Patient"), h("p", { dir: "auto" }, job.answer)]);
    this.#correct.hidden = !(page.caller.reviewer && canReview(workup) && job.result);
    this.#correct.ariaLabel = `Correct question ${job.turn}`;
    if (this.#correct.hidden) this.#dialog?.close();
  }

  #correctionNote() {
    const { amended_by, result, reason } = this.#correction ?? {};
    return note(
      "plain",
      amended_by ? `Corrected for the dataset by ${shownName(amended_by)}.` : "Corrected for the dataset.",
      this.job.question && "The patient was asked the model's words above. ",
      result && h("blockquote", { dir: "auto" }, questionIn(result.text) || result.text),
      reason && [h("bdi", reason), " "],
      h("a", { href: `#/jobs/${this.job.correction}` }, "See the correction."),
    );
  }

  async #askToCorrect() {
    const { job, workup, page } = this;
    const [{ request, shown }, latest] = await Promise.all([
      page.contextOf(job),
      job.correction ? get(`v1/jobs/${job.correction}`) : job,
    ]);
    if (!request || !shown || !latest.result) throw new Error("The question's input could not be read.");
    const source = new Source(page.config, page.signal);
    source.show(shown);
    const editor = new Editor(latest, request, latest.result.text, {
      source,
      excerpts: (quote) => excerptsOf(quote, request, source.turns),
      release: job.release,
      onchange: () => {},
    });
    const reason = textArea({ rows: 2, maxlength: 2000 });
    const work = async () => {
      if (!editor.isChanged) throw new Error("Nothing has been changed.");
      const body = { stage: job.stage, turn: job.turn, text: editor.text, reason: reason.value };
      const amended = await create(`v1/workups/${workup.id}/amend`, body).catch((error) => {
        if (editor.showRefusal(error)) error.message = "The correction does not fit. The fields say why.";
        throw error;
      });
      page.accept(amended);
      announce("Your correction is saved.");
    };
    this.#dialog = ask({
      title: `Correct question ${job.turn} for the dataset`,
      content: [
        h(
          "p.muted",
          "Write what the model should have asked after this. The record keeps its words, and nothing runs again.",
        ),
        source.element,
        editor.element,
        field("Reason", reason, "It is kept with the correction, and erased with it."),
      ],
      button: h("button.primary", "Save correction"),
      work,
    });
    source.element.lastChild.scrollTop = source.element.lastChild.scrollHeight;
    editor.element.querySelector("textarea, select, input")?.focus();
  }
}
