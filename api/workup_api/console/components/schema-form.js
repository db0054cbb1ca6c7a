// A form generated from a JSON Schema. It edits cells in place, and leaves validation to the API.

import { requestJson } from "../core/api.js";
import { announce, h, setChildren } from "../core/dom.js";
import { formatCount, humanize } from "../core/format.js";
import { emptyCell, fromCell, jsonTypeOf, toCell } from "../output/editable-value.js";
import { parsePartialJson, RawNumber, stringifyJson } from "../output/json.js";
import { occurrencesOf } from "../output/quotes.js";
import { toJsonPointer, valueFlags } from "../output/render.js";
import { field, select, textArea } from "./widgets.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;
const CONTROLS = "textarea, select, input, button";

export class SchemaForm {
  element = h("div");

  constructor(cell, schemaView, { caseViewer, excerpts, release, onchange }) {
    Object.assign(this, { cell, schemaView, caseViewer, excerpts, release, onchange });
    this.#draw();
  }

  #draw() {
    // A pending selection would fill in a field that is no longer on the page.
    this.caseViewer.stopPicking();
    setChildren(this.element, this.#renderPart(this.cell, this.schemaView, [], "Output"));
  }

  /** Redraws after a structural change. It focuses the part at `path`, or else the last control of its parent. */
  #redrawAndFocus(path, said) {
    this.#draw();
    const at = (steps) => this.element.querySelector(`[data-pointer="${CSS.escape(toJsonPointer(steps))}"]`);
    (at(path)?.querySelector(CONTROLS) ?? [...at(path.slice(0, -1)).querySelectorAll(CONTROLS)].at(-1))?.focus();
    announce(said);
    this.onchange();
  }

  #renderPart(cell, schemaView, path, label) {
    const kind = jsonTypeOf(cell.value);
    const isWhole = cell.value === null || schemaView.options || !["object", "array"].includes(kind);
    const part = isWhole
      ? this.#renderScalar(cell, schemaView, path, label)
      : kind === "array"
        ? this.#renderList(cell, schemaView, path, label)
        : this.#renderObject(cell, schemaView, path, label);
    part.dataset.pointer = toJsonPointer(path);
    if (!schemaView.options && (cell.value === null || schemaView.types.includes("null"))) {
      const onchange = () => {
        [cell.value, cell.before] =
          cell.value === null ? [cell.before ?? emptyCell(schemaView).value] : [null, cell.value];
        this.#redrawAndFocus(path, `${label} is ${cell.value === null ? "not given" : "given"}.`);
      };
      const box = h("input", { type: "checkbox", checked: cell.value === null, onchange });
      box.ariaLabel = `${label}: not given`;
      part.append(h("label.option", box, "Not given"));
    }
    return part;
  }

  #renderObject(cell, schemaView, path, label) {
    const inList = typeof path.at(-1) === "number";
    const member = (name) => {
      const its = schemaView.property(name);
      const title = its.title ?? humanize(name);
      const change = (edit, said) => () => (edit(), this.#redrawAndFocus([...path, name], `${title} is ${said}.`));
      if (!cell.value.has(name)) {
        const add = () => (cell.value = inSchemaOrder(cell.value.set(name, emptyCell(its)), schemaView.names));
        return button(`Add ${title}`, change(add, "added"));
      }
      const part = this.#renderPart(cell.value.get(name), its, [...path, name], title);
      const remove = change(() => cell.value.delete(name), "removed");
      if (!schemaView.requires(name)) part.append(button("Remove", remove, `Remove ${title}`));
      return part;
    };
    const members = [...new Set([...schemaView.names, ...cell.value.keys()])].map(member);
    return h("fieldset.record", h(inList || !path.length ? "legend.visually-hidden" : "legend", label), members);
  }

  #renderList(cell, schemaView, path, label) {
    const items = cell.value;
    const item = (each, place) => {
      const name = `${label} ${place + 1}`;
      const remove = () => (items.splice(place, 1), this.#redrawAndFocus([...path, place], `${name} is removed.`));
      const raise = () => {
        items.splice(place - 1, 0, ...items.splice(place, 1));
        this.#redrawAndFocus([...path, place - 1], `${name} is now number ${place}.`);
      };
      const tools = [place > 0 && button("↑", raise, `Move ${name} up`), button("✕", remove, `Remove ${name}`)];
      return h("li", this.#renderPart(each, schemaView.item(place), [...path, place], name), h("div.tools", tools));
    };
    const add = () => {
      items.push(emptyCell(schemaView.item(items.length)));
      this.#redrawAndFocus([...path, items.length - 1], `${label} has ${formatCount(items.length, "item")}.`);
    };
    const hasRoom = items.length < (schemaView.keyword("maxItems") ?? Infinity);
    return h(
      "fieldset.list",
      h("legend", label, cell.at && valueFlags(cell.at)),
      schemaView.description && h("p.hint", schemaView.description),
      h("ol", items.map(item)),
      hasRoom ? button("Add", add, `Add to ${label}`) : h("p.hint", "The list is full."),
    );
  }

  #renderScalar(cell, schemaView, path, label) {
    const options = schemaView.options ?? (schemaView.isA("boolean", jsonTypeOf(cell.value)) && [true, false]);
    if (cell.value === null && !options) return h("div.field", h("span.label", label, cell.at && valueFlags(cell.at)));
    const control = options ? enumSelect(cell.value, options) : textArea({ rows: 1 });
    const isNumber = schemaView.isA("number", jsonTypeOf(cell.value));
    const part = field(label, control, schemaView.description);
    const marks = h("span", cell.at && valueFlags(cell.at));
    part.firstChild.after(marks);
    const take = () => {
      const text = control.value;
      if (options) cell.value = toCell(parsePartialJson(`${text} `)).value;
      else cell.value = isNumber && NUMBER.test(text.trim()) ? new RawNumber(text.trim()) : text;
      cell.at = undefined;
      setChildren(marks);
      part.querySelector(".refusal")?.remove();
      this.onchange();
    };
    control.addEventListener("input", take);
    if (options) return part;
    control.value = cell.value instanceof RawNumber ? cell.value.text : cell.value;
    const set = (text) => {
      if (text) control.value = text;
      control.focus();
      if (text) control.dispatchEvent(new Event("input", { bubbles: true }));
    };
    if (schemaView.keyword("x-quote")) this.#addQuotePicker(part, control, cell, schemaView.keyword("x-quote"), set);
    if (schemaView.keyword("x-list")) this.#addListSearch(part, control, schemaView.keyword("x-list"), set);
    return part;
  }

  #addQuotePicker(part, control, cell, kind, set) {
    // Words that occur twice or in a question may be negated, so the reviewer is always shown each occurrence.
    const repeats = h("div.document.excerpts");
    let quote;
    const locate = () => {
      quote = cell.at?.quotes?.find(({ path }) => path === cell.at.pointer) ?? this.caseViewer.find(control.value);
      const needsContext = occurrencesOf(quote).some((place, at) => at > 0 || place.answer || place.attachment);
      setChildren(repeats, needsContext && this.excerpts(quote));
    };
    locate();
    control.addEventListener("input", locate);
    for (const event of ["focusin", "mouseenter", "input"])
      part.addEventListener(event, () => this.caseViewer.highlight(quote));
    const pick = button("Pick", async () => set(await this.caseViewer.pick(kind)), "Pick the words in the case");
    part.classList.add("quoted");
    control.after(pick, repeats);
  }

  #addListSearch(part, control, name, set) {
    const matches = h("div.matches", { role: "group", "aria-label": "Matches" });
    control.placeholder = "Search by code or words";
    control.addEventListener("input", async ({ isTrusted }) => {
      // A scripted event means that the reviewer has chosen a match.
      if (!isTrusted) return setChildren(matches);
      const body = { name, words: control.value.slice(0, 200), release: this.release };
      const found = await requestJson("POST", "v1/lists/search", { body }).catch((error) => ({ entries: [], error }));
      if (body.words !== control.value.slice(0, 200)) return;
      const said =
        found.error?.message ?? `${found.entries.length} of ${formatCount(found.total, "match", "matches")}.`;
      const use = (entry) => button(entry, () => set(entry));
      setChildren(matches, found.entries.map(use), h("p.hint", { role: "status" }, said));
    });
    control.after(matches);
  }
}

const button = (text, onclick, label) => h("button.quiet", { type: "button", onclick, "aria-label": label }, text);

const inSchemaOrder = (fields, names) =>
  new Map(
    [...new Set([...names, ...fields.keys()])].filter((key) => fields.has(key)).map((key) => [key, fields.get(key)]),
  );

function enumSelect(value, options) {
  const name = (each) =>
    each === null
      ? "Not given"
      : typeof each === "boolean"
        ? each
          ? "Yes"
          : "No"
        : (each.trim?.() ?? JSON.stringify(each));
  const pairs = options.map((each) => [stringifyJson(parsePartialJson(`${JSON.stringify(each)} `)), name(each)]);
  const chosen = stringifyJson(value instanceof Map || Array.isArray(value) ? fromCell({ value }) : value);
  // The schema's other alternatives may allow a value that is not listed.
  const own = [chosen, value === "" ? "Choose…" : name(JSON.parse(chosen))];
  return select(pairs.some(([each]) => each === chosen) ? pairs : [own, ...pairs], chosen);
}
