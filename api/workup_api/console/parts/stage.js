// A stage's or an item's card: its output as a note, the raw text, what the model was given, or a reviewer's editor.

import { announce, fill, h, refill } from "../core/dom.js";
import { between, count, duration } from "../core/format.js";
import { cutValues, hasEnded, isKept } from "../core/stages.js";
import { isItem, titleOf } from "../core/steps.js";
import { layOut } from "../output/document.js";
import { indent, readJson, readWholeJson } from "../output/json.js";
import { watchQuotes } from "../output/quotes.js";
import { excerptPopup, excerptsOf } from "./excerpts.js";
import { caveats, nameOf, statusPill, withoutJob } from "./outcome.js";
import { transcript } from "./transcript.js";
import { pill, segments } from "./widgets.js";

const PENDING = { waiting: "Waits for the stage before it.", queued: "In the queue.", running: "Reading the input…" };

/** A finished output as a note. `marks` are the result's `quotes` and `confidence`, where they are wanted. */
export function outputOf(job, schema, marks = {}) {
  const { text, json } = job.result;
  return layOut(json === null ? text : (readWholeJson(text) ?? text), schema, cutValues(job), marks);
}

export class StageCard {
  // Undefined while the stage has no job.
  job;
  // The request that the job ran, from its input. Its schema may not be the stage's.
  request;
  // Places for a reviewer's controls and notes.
  tools = h("div.buttons");
  notes = h("div.slot");
  #view = "Note";
  #run;
  #streamed;
  #editor;
  #frame = 0;
  #popup;
  #step = h("span.step");
  #status = h("span.state");
  #subject = h("div.slot");
  #caveats = h("div.slot");
  #output = h("div.slot");
  #form = h("div.slot");
  #body = h("div.body", this.#subject, this.#caveats, this.notes, this.#output, this.#form);
  #cost = h("span.muted");

  /** `step` has the `stage`, and an item's `index`. `source` is the case, in which the reader's quote is lit. */
  constructor(step, config, source) {
    Object.assign(this, { stage: step.stage, config, source, title: titleOf(step, config) });
    const quoteAt = (pointer) => this.job?.result?.quotes?.find(({ path }) => path === pointer);
    watchQuotes(this.#output, (pointer) => source.light(quoteAt(pointer)));
    this.#popup = excerptPopup(this.#output, (pointer) => this.excerpts(quoteAt(pointer)));
    const views = segments(`View of ${this.title}`, ["Note", "Raw", "Input"], (view) => {
      this.#view = view;
      this.#draw();
    });
    this.footer = h("footer", views, this.#cost);
    const header = h("header", this.#step, h("h2", this.title), this.tools, this.#status);
    this.element = h("section.card.stage", { "aria-label": this.title, tabindex: -1 }, header, this.#body, this.footer);
    this.element.append(this.#popup.element);
  }

  get schema() {
    if (!this.request) return this.config.find(this.stage)?.schema;
    return this.request.json_schema && JSON.parse(this.request.json_schema);
  }

  excerpts(quote) {
    return excerptsOf(quote, this.request, this.source.turns);
  }

  /** `run` is the work-up, or the job itself. */
  update(run, job, request) {
    if (this.#run && job && (hasEnded(job) || !isItem(job)) && job.status !== this.job?.status)
      announce(`${this.title}: ${nameOf(job)}.`);
    if (!job?.result || job.id !== this.job?.id) this.#popup.close();
    if (job?.id !== this.job?.id || (job && hasEnded(job))) this.#streamed = undefined;
    Object.assign(this, { job, request });
    this.#run = run;
    fill(this.#step, run.stages && run.stages.indexOf(this.stage) + 1).hidden = !run.stages;
    this.#draw();
  }

  /** `streamed` is the running job's `{text, reasoning}` so far. */
  stream(streamed) {
    this.#streamed = streamed;
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  /** The editor takes the output's place. Without one, the output returns. */
  setEditor(editor) {
    this.#editor = editor;
    fill(this.#form, editor?.element);
    this.#draw();
  }

  #draw() {
    const { job } = this;
    const pending = !job && withoutJob(this.#run, this.stage, this.config);
    const isShown = job && isKept(job) && !this.#editor;
    this.#frame = 0;
    this.element.dataset.status = job?.status ?? (this.#run.skipped.includes(this.stage) ? "skipped" : "waiting");
    this.#body.ariaBusy = job?.status === "running";
    this.footer.hidden = !isShown || (hasEnded(job) && !job.result && !this.request);
    refill(this.#status, job ? statusPill(job) : [h("small.muted", pending.why), pill(pending.tone, pending.name)]);
    fill(this.#cost, job?.result && !job.amended_by && cost(job));
    refill(this.#subject, job && isKept(job) && subject(job));
    refill(this.#caveats, job && caveats(job));
    refill(this.#output, isShown && (this.#view === "Input" ? this.#input() : [this.#reasoning(), this.#text()]));
  }

  #input() {
    const { messages, raw_prompt, prompt_token_ids, prompt_embeds } = this.request ?? {};
    if (prompt_embeds) return h("p.nothing", "The prompt was given as embeddings.");
    if (this.request) return transcript(messages ?? raw_prompt ?? `Token ids: ${prompt_token_ids.join(" ")}`);
    return h("p.nothing", "The input is shown once the stage has ended.");
  }

  #reasoning() {
    const { job } = this;
    const text = hasEnded(job) ? job.result?.reasoning_content : this.#streamed?.reasoning;
    const label = job.result?.reasoning_cut ? "Reasoning, ended by its budget" : "Reasoning";
    return this.#view === "Raw" && text && h("div.document.reasoning", h("h3", label), h("p", { dir: "auto" }, text));
  }

  #text() {
    const { job } = this;
    const text = hasEnded(job) ? job.result?.text : (this.#streamed?.text ?? "");
    if (!text && this.#streamed?.reasoning && !hasEnded(job)) return h("p.nothing", "Thinking…");
    if (!text) return text === "" && h("p.nothing", PENDING[job.status] ?? "The model wrote nothing.");
    const isJson = job.result ? job.result.json !== null : /^\s*[{[]/.test(text);
    const value = isJson ? readJson(text) : undefined;
    if (this.#view === "Raw") return h("pre", value === undefined ? text : indent(text));
    if (job.result) return outputOf(job, this.schema, job.result);
    return layOut(value ?? text, this.schema);
  }
}

/** The item that a job ran for, or on a question's own page, whose words these are. */
function subject({ index, item, turn, question, answer, amended_by }) {
  const labelled = (label, content) => h("div.subject", h("p.speaker", label), content);
  if (isItem({ index })) return labelled("Item", layOut(readWholeJson(JSON.stringify(item))));
  if (!turn) return null;
  if (amended_by) return h("p.hint", "This correction is for the dataset. The patient was not asked it.");
  return [
    question && labelled("Model's question", layOut(question)),
    answer && labelled("Patient's answer", layOut(answer)),
  ];
}

const cost = (job) =>
  `${count(job.result.generated_tokens, "token")} · ${duration(between(job.started_at, job.finished_at))}`;
