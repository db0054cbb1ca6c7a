// A stage's or an item's card: its output as a note, the raw text, what the model was given, or a reviewer's editor.

import { announce, h, setChildren, updateChildren } from "../core/dom.js";
import { formatCount, formatDuration, secondsBetween } from "../core/format.js";
import { cutValues, hasEnded, hasText } from "../core/runs.js";
import { isFanOutItem, jobTitle } from "../core/stage-jobs.js";
import { indentJson, parseCompleteJson, parsePartialJson } from "../output/json.js";
import { watchQuotes } from "../output/quotes.js";
import { renderOutput } from "../output/render.js";
import { excerptPopup, quoteExcerpts } from "./quote-excerpts.js";
import { outputNotices, statusBadges, statusName, statusWithoutJob } from "./run-status.js";
import { transcript } from "./transcript.js";
import { badge, segmentedControl } from "./widgets.js";

const PENDING = { waiting: "Waits for the stage before it.", queued: "In the queue.", running: "Reading the input…" };

/** Renders a finished output. `marks` may hold the result's `quotes` and `confidence`, to show those too. */
export function renderJobOutput(job, schema, marks = {}) {
  const { text, json } = job.result;
  return renderOutput(json === null ? text : (parseCompleteJson(text) ?? text), schema, cutValues(job), marks);
}

export class StageCard {
  // Undefined while the stage has no job.
  job;
  // The request in the job's input. Its schema may differ from the stage's.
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
  #outputNotices = h("div.slot");
  #output = h("div.slot");
  #form = h("div.slot");
  #body = h("div.body", this.#subject, this.#outputNotices, this.notes, this.#output, this.#form);
  #usage = h("span.muted");

  /** `step` has the `stage`, and an item's `index`. `caseViewer` highlights the quote that the user points at. */
  constructor(step, config, caseViewer) {
    Object.assign(this, { stage: step.stage, config, caseViewer, title: jobTitle(step, config) });
    const quoteAt = (pointer) => this.job?.result?.quotes?.find(({ path }) => path === pointer);
    watchQuotes(this.#output, (pointer) => caseViewer.highlight(quoteAt(pointer)));
    this.#popup = excerptPopup(this.#output, (pointer) => this.excerpts(quoteAt(pointer)));
    const views = segmentedControl(`View of ${this.title}`, ["Note", "Raw", "Input"], (view) => {
      this.#view = view;
      this.#draw();
    });
    this.footer = h("footer", views, this.#usage);
    const header = h("header", this.#step, h("h2", this.title), this.tools, this.#status);
    this.element = h("section.card.stage", { "aria-label": this.title, tabindex: -1 }, header, this.#body, this.footer);
    this.element.append(this.#popup.element);
  }

  get schema() {
    if (!this.request) return this.config.find(this.stage)?.schema;
    return this.request.json_schema && JSON.parse(this.request.json_schema);
  }

  excerpts(quote) {
    return quoteExcerpts(quote, this.request, this.caseViewer.turns);
  }

  /** `run` is the work-up, or the job itself. */
  update(run, job, request) {
    if (this.#run && job && (hasEnded(job) || !isFanOutItem(job)) && job.status !== this.job?.status)
      announce(`${this.title}: ${statusName(job)}.`);
    if (!job?.result || job.id !== this.job?.id) this.#popup.close();
    if (job?.id !== this.job?.id || (job && hasEnded(job))) this.#streamed = undefined;
    Object.assign(this, { job, request });
    this.#run = run;
    setChildren(this.#step, run.stages && run.stages.indexOf(this.stage) + 1).hidden = !run.stages;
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
    setChildren(this.#form, editor?.element);
    this.#draw();
  }

  #draw() {
    const { job } = this;
    const pending = !job && statusWithoutJob(this.#run, this.stage, this.config);
    const isShown = job && hasText(job) && !this.#editor;
    this.#frame = 0;
    this.element.dataset.status = job?.status ?? (this.#run.skipped.includes(this.stage) ? "skipped" : "waiting");
    this.#body.ariaBusy = job?.status === "running";
    this.footer.hidden = !isShown || (hasEnded(job) && !job.result && !this.request);
    updateChildren(
      this.#status,
      job ? statusBadges(job) : [h("small.muted", pending.why), badge(pending.tone, pending.name)],
    );
    setChildren(this.#usage, job?.result && !job.amended_by && usageSummary(job));
    updateChildren(this.#subject, job && hasText(job) && jobSubject(job));
    updateChildren(this.#outputNotices, job && outputNotices(job));
    updateChildren(
      this.#output,
      isShown && (this.#view === "Input" ? this.#input() : [this.#reasoning(), this.#text()]),
    );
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
    const value = isJson ? parsePartialJson(text) : undefined;
    if (this.#view === "Raw") return h("pre", value === undefined ? text : indentJson(text));
    if (job.result) return renderJobOutput(job, this.schema, job.result);
    return renderOutput(value ?? text, this.schema);
  }
}

/** The item that a job ran for. On an interview question's own page, the labelled question and answer. */
function jobSubject({ index, item, turn, question, answer, amended_by }) {
  const labelled = (label, content) => h("div.subject", h("p.speaker", label), content);
  if (isFanOutItem({ index })) return labelled("Item", renderOutput(parseCompleteJson(JSON.stringify(item))));
  if (!turn) return null;
  if (amended_by) return h("p.hint", "This amendment is for the dataset. The patient was not asked it.");
  return [
    question && labelled("Model's question", renderOutput(question)),
    answer && labelled("Patient's answer", renderOutput(answer)),
  ];
}

const usageSummary = (job) =>
  `${formatCount(job.result.generated_tokens, "token")} · ${formatDuration(secondsBetween(job.started_at, job.finished_at))}`;
