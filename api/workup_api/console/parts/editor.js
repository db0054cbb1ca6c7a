// A stage's output while a reviewer edits it: as a form, or as JSON if they ask.

import { fill, h } from "../core/dom.js";
import { cutValues } from "../core/stages.js";
import { valueOf, wrap } from "../output/cells.js";
import { pointerOf } from "../output/document.js";
import { countTokens, indent, readWholeJson, writeJson } from "../output/json.js";
import { Guide } from "../output/schema.js";
import { Form } from "./form.js";
import { field, note, segments, textArea } from "./widgets.js";

export class Editor {
  element = h("form.editor", { onsubmit: (event) => event.preventDefault() });
  #cell;
  // The JSON as it is being typed, which may not be JSON yet.
  #typed = null;

  /** `asked` is the request that the job ran, from its input. `tools` are the form's. */
  constructor(job, asked, text, tools) {
    Object.assign(this, { job, tools, onchange: tools.onchange, isJson: asked.format === "json" });
    const plain = asked.choices ? { enum: asked.choices.map((choice) => choice.trim()) } : { type: "string" };
    this.guide = new Guide(this.isJson ? JSON.parse(asked.json_schema ?? "{}") : plain);
    this.original = this.#read(job.result.text);
    this.views = h("span");
    this.#load(text);
  }

  get text() {
    const typed = this.#typed === null ? undefined : this.#readTyped(this.#typed);
    // However it was laid out, it is stored as a model would write it.
    if (typed !== undefined) return writeJson(typed);
    return this.#typed ?? (this.isJson ? writeJson(valueOf(this.#cell)) : this.#cell.value);
  }

  /** False while the JSON that is being typed is incomplete, or has a key twice. */
  get isWhole() {
    return this.#readTyped(this.text) !== undefined;
  }

  get isChanged() {
    if (this.text === this.job.result.text) return false;
    const value = this.#readTyped(this.text);
    return value === undefined || writeJson(value) !== writeJson(this.original);
  }

  reset() {
    this.#load(this.job.result.text);
    this.onchange();
  }

  /** Marks the fields that the API refused. False if it named none. */
  showRefusal({ code, detail }) {
    this.element.querySelectorAll(".refusal").forEach((each) => each.remove());
    if (code !== "schema_violation") return false;
    const places = [...this.element.querySelectorAll("[data-pointer]")];
    for (const { loc, msg } of detail.toReversed()) {
      const pointer = pointerOf(loc.slice(2));
      const place = places.findLast(({ dataset }) => `${pointer}/`.startsWith(`${dataset.pointer}/`)) ?? this.element;
      const subject = pointer.slice(place.dataset.pointer?.length ?? 0) || "This";
      place.append(h("p.refusal.reason", { role: "alert" }, `${subject} ${msg}.`));
      place.querySelector("textarea, select, input, button")?.focus();
    }
    return true;
  }

  #read(text) {
    return this.isJson ? readWholeJson(text) : text;
  }

  /** Of a key that is there twice, one value would be dropped although it is on screen. */
  #readTyped(text) {
    const value = this.#read(text);
    return this.isJson && value !== undefined && countTokens(writeJson(value)) < countTokens(text) ? undefined : value;
  }

  #load(text, view = "Form") {
    const value = this.#readTyped(text);
    const asText = value === undefined || view === "JSON";
    const choose = (chosen) => {
      this.#load(this.text, chosen);
      this.views.querySelector('[aria-pressed="true"]').focus();
    };
    fill(this.views, this.isJson && segments("View", ["Form", "JSON"], choose, asText ? "JSON" : "Form"));
    if (asText) {
      const area = textArea({ rows: 16, dir: "ltr", oninput: () => ((this.#typed = area.value), this.onchange()) });
      area.value = this.#typed = value === undefined ? text : indent(text);
      const unfinished = view === "Form" && note("warn", "This is not JSON yet.", "Mend it, or undo your changes.");
      return fill(this.element, unfinished, field("JSON", area));
    }
    this.#typed = null;
    this.#cell = wrap(value, this.original, { ...this.job.result, cut: cutValues(this.job), pointer: "" });
    fill(this.element, new Form(this.#cell, this.guide, this.tools).element);
  }
}
