// One stage's card: its output as a note, the raw text, or what the model was given.

import { announce, fill, h, refill } from "../core/dom.js";
import { between, count, duration } from "../core/format.js";
import { cutValues, hasEnded, isKept } from "../core/stages.js";
import { layOut } from "../output/document.js";
import { indent, readJson } from "../output/json.js";
import { watchQuotes } from "../output/quotes.js";
import { excerptPopup, excerptsOf } from "./excerpts.js";
import { caveats, nameOf, statusPill } from "./outcome.js";
import { transcript } from "./transcript.js";
import { segments } from "./widgets.js";

const PENDING = { waiting: "Waits for the stage before it.", queued: "In the queue.", running: "Reading the input…" };

export class StageCard {
  #view = "Note";
  #streamed = "";
  #thought = "";
  #request = null;
  #frame = 0;
  #popup;
  #status = h("span");
  #body = h("div.body");
  #cost = h("span.muted");

  /** `light` is told of the quote that the reader is on. `turns` gives the case's. */
  constructor(job, lineup, place, { light, turns }) {
    const quoteAt = (pointer) => this.job.result?.quotes?.find(({ path }) => path === pointer);
    watchQuotes(this.#body, (pointer) => light(quoteAt(pointer)));
    this.#popup = excerptPopup(this.#body, (pointer) => excerptsOf(quoteAt(pointer), this.#request?.sources ?? [], turns()));
    this.job = job;
    this.title = lineup.title(job.stage);
    this.schema = lineup.find(job.stage)?.schema;
    const views = segments(`View of ${this.title}`, ["Note", "Raw", "Input"], (view) => {
      this.#view = view;
      this.#draw();
    });
    this.footer = h("footer", views, this.#cost);
    const header = h("header", place && h("span.step", place), h("h2", this.title), this.#status);
    this.element = h("section.card.stage", { "aria-label": this.title }, header, this.#body, this.footer);
    this.element.append(this.#popup.element);
    this.#draw();
  }

  setJob(job) {
    if (job.status !== this.job.status) announce(`${this.title}: ${nameOf(job)}.`);
    this.job = job;
    if (!isKept(job)) {
      [this.#request, this.#streamed, this.#thought] = [null, "", ""];
      this.#popup.close();
    }
    this.#draw();
  }

  /** The request that ran, from the job's evidence. Its schema may not be the stage's. */
  setRequest(request) {
    if (!isKept(this.job)) return;
    this.#request = request;
    this.schema = request.json_schema && JSON.parse(request.json_schema);
    this.#draw();
  }

  append(text) {
    this.#streamed += text;
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  think(text) {
    this.#thought += text;
    this.append("");
  }

  reset() {
    this.#streamed = this.#thought = "";
    this.#draw();
  }

  #draw() {
    const { job } = this;
    this.#frame = 0;
    this.element.dataset.status = job.status;
    this.#body.ariaBusy = job.status === "running";
    this.footer.hidden = !isKept(job) || (hasEnded(job) && !job.result && !this.#request);
    fill(this.#status, statusPill(job));
    fill(this.#cost, job.result && !job.amended_by && cost(job));
    refill(this.#body, caveats(job), isKept(job) && (this.#view === "Input" ? this.#input() : [this.#reasoning(), this.#output()]));
  }

  #input() {
    const { messages, raw_prompt, prompt_token_ids, prompt_embeds } = this.#request ?? {};
    if (prompt_embeds) return h("p.nothing", "The prompt was given as embeddings.");
    if (this.#request) return transcript(messages ?? raw_prompt ?? `Token ids: ${prompt_token_ids.join(" ")}`);
    return h("p.nothing", "The input is shown once the stage has ended.");
  }

  #reasoning() {
    const { job } = this;
    const text = hasEnded(job) ? job.result?.reasoning_content : this.#thought;
    const label = job.result?.reasoning_cut ? "Reasoning, ended by its budget" : "Reasoning";
    return this.#view === "Raw" && text && h("div.document.reasoning", h("h3", label), h("p", { dir: "auto" }, text));
  }

  #output() {
    const { job } = this;
    const text = hasEnded(job) ? job.result?.text : this.#streamed;
    if (!text && this.#thought && !hasEnded(job)) return h("p.nothing", "Thinking…");
    if (!text) return text === "" && h("p.nothing", PENDING[job.status] ?? "The model wrote nothing.");
    const isJson = job.result ? job.result.json !== null : /^\s*[{[]/.test(text);
    const value = isJson ? readJson(text) : undefined;
    if (this.#view === "Raw") return h("pre", value === undefined ? text : indent(text));
    if (value === undefined) return h("div.document", h("p", { dir: "auto" }, text));
    return layOut(value, this.schema, cutValues(job), job.result ?? {});
  }
}

const cost = (job) =>
  `${count(job.result.generated_tokens, "token")} · ${duration(between(job.started_at, job.finished_at))}`;
