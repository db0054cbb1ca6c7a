// Edits a stage's output, either in a form or as raw JSON.

import { h, setChildren } from "../core/dom.js";
import { cutValues } from "../core/runs.js";
import { fromCell, toCell } from "../output/editable-value.js";
import { countTokens, indentJson, parseCompleteJson, stringifyJson } from "../output/json.js";
import { toJsonPointer } from "../output/render.js";
import { SchemaView } from "../output/schema-view.js";
import { SchemaForm } from "./schema-form.js";
import { field, noticeBox, segmentedControl, textArea } from "./widgets.js";

export class OutputEditor {
  element = h("form.editor", { onsubmit: (event) => event.preventDefault() });
  #cell;
  // The text in the JSON view, which may not be valid JSON yet.
  #typed = null;

  /** `asked` is the request in the job's input. `tools` are passed on to `SchemaForm`. */
  constructor(job, asked, text, tools) {
    Object.assign(this, { job, tools, onchange: tools.onchange, isJson: asked.format === "json" });
    const plain = asked.choices ? { enum: asked.choices.map((choice) => choice.trim()) } : { type: "string" };
    this.schemaView = new SchemaView(this.isJson ? JSON.parse(asked.json_schema ?? "{}") : plain);
    this.original = this.#read(job.result.text);
    this.views = h("span");
    this.#load(text);
  }

  get text() {
    const typed = this.#typed === null ? undefined : this.#readTyped(this.#typed);
    // Whatever its layout on screen, the JSON is stored with the spacing that a model would use.
    if (typed !== undefined) return stringifyJson(typed);
    return this.#typed ?? (this.isJson ? stringifyJson(fromCell(this.#cell)) : this.#cell.value);
  }

  /** False while the JSON that is being typed is incomplete, or has a key twice. */
  get isValid() {
    return this.#readTyped(this.text) !== undefined;
  }

  get isChanged() {
    if (this.text === this.job.result.text) return false;
    const value = this.#readTyped(this.text);
    return value === undefined || stringifyJson(value) !== stringifyJson(this.original);
  }

  reset() {
    this.#load(this.job.result.text);
    this.onchange();
  }

  /** Marks the fields that the API refused. Returns false if the error names no fields. */
  showFieldErrors({ code, detail }) {
    this.element.querySelectorAll(".refusal").forEach((each) => each.remove());
    if (code !== "schema_violation") return false;
    const places = [...this.element.querySelectorAll("[data-pointer]")];
    for (const { loc, msg } of detail.toReversed()) {
      const pointer = toJsonPointer(loc.slice(2));
      const place = places.findLast(({ dataset }) => `${pointer}/`.startsWith(`${dataset.pointer}/`)) ?? this.element;
      const subject = pointer.slice(place.dataset.pointer?.length ?? 0) || "This";
      place.append(h("p.refusal.reason", { role: "alert" }, `${subject} ${msg}.`));
      place.querySelector("textarea, select, input, button")?.focus();
    }
    return true;
  }

  #read(text) {
    return this.isJson ? parseCompleteJson(text) : text;
  }

  /** JSON with a duplicate key counts as invalid, because one of the values on screen would be dropped. */
  #readTyped(text) {
    const value = this.#read(text);
    return this.isJson && value !== undefined && countTokens(stringifyJson(value)) < countTokens(text)
      ? undefined
      : value;
  }

  #load(text, view = "Form") {
    const value = this.#readTyped(text);
    const asText = value === undefined || view === "JSON";
    const choose = (chosen) => {
      this.#load(this.text, chosen);
      this.views.querySelector('[aria-pressed="true"]').focus();
    };
    setChildren(
      this.views,
      this.isJson && segmentedControl("View", ["Form", "JSON"], choose, asText ? "JSON" : "Form"),
    );
    if (asText) {
      const area = textArea({ rows: 16, dir: "ltr", oninput: () => ((this.#typed = area.value), this.onchange()) });
      area.value = this.#typed = value === undefined ? text : indentJson(text);
      const unfinished =
        view === "Form" && noticeBox("warn", "This is not valid JSON.", "Fix it, or undo your changes.");
      return setChildren(this.element, unfinished, field("JSON", area));
    }
    this.#typed = null;
    this.#cell = toCell(value, this.original, { ...this.job.result, cut: cutValues(this.job), pointer: "" });
    setChildren(this.element, new SchemaForm(this.#cell, this.schemaView, this.tools).element);
  }
}
