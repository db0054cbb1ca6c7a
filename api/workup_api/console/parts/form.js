// A form made from a JSON Schema. It edits cells in place, and leaves judging them to the API.

import { call } from "../core/api.js";
import { announce, fill, h } from "../core/dom.js";
import { count, words } from "../core/format.js";
import { blank, typeOf, valueOf, wrap } from "../output/cells.js";
import { flags, pointerOf } from "../output/document.js";
import { Digits, readJson, writeJson } from "../output/json.js";
import { placesOf } from "../output/quotes.js";
import { field, select, textArea } from "./widgets.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;
const CONTROLS = "textarea, select, input, button";

export class Form {
  element = h("div");

  constructor(cell, guide, { source, excerpts, release, onchange }) {
    Object.assign(this, { cell, guide, source, excerpts, release, onchange });
    this.#draw();
  }

  #draw() {
    // Its words would go to a field that is no longer on the page.
    this.source.stopPicking();
    fill(this.element, this.#part(this.cell, this.guide, [], "Output"));
  }

  /** After a change of its shape. Focus goes to the part at `path`, or to the last control of the one around it. */
  #reshape(path, said) {
    this.#draw();
    const at = (steps) => this.element.querySelector(`[data-pointer="${CSS.escape(pointerOf(steps))}"]`);
    (at(path)?.querySelector(CONTROLS) ?? [...at(path.slice(0, -1)).querySelectorAll(CONTROLS)].at(-1))?.focus();
    announce(said);
    this.onchange();
  }

  #part(cell, guide, path, label) {
    const kind = typeOf(cell.value);
    const isWhole = cell.value === null || guide.options || !["object", "array"].includes(kind);
    const part = isWhole
      ? this.#value(cell, guide, path, label)
      : kind === "array"
        ? this.#list(cell, guide, path, label)
        : this.#record(cell, guide, path, label);
    part.dataset.pointer = pointerOf(path);
    if (!guide.options && (cell.value === null || guide.types.includes("null"))) {
      const onchange = () => {
        [cell.value, cell.before] = cell.value === null ? [cell.before ?? blank(guide).value] : [null, cell.value];
        this.#reshape(path, `${label} is ${cell.value === null ? "not given" : "given"}.`);
      };
      const box = h("input", { type: "checkbox", checked: cell.value === null, onchange });
      box.ariaLabel = `${label}: not given`;
      part.append(h("label.option", box, "Not given"));
    }
    return part;
  }

  #record(cell, guide, path, label) {
    const inList = typeof path.at(-1) === "number";
    const member = (name) => {
      const its = guide.property(name);
      const title = its.title ?? words(name);
      const change = (edit, said) => () => (edit(), this.#reshape([...path, name], `${title} is ${said}.`));
      if (!cell.value.has(name)) {
        const add = () => (cell.value = ordered(cell.value.set(name, blank(its)), guide.names));
        return button(`Add ${title}`, change(add, "added"));
      }
      const part = this.#part(cell.value.get(name), its, [...path, name], title);
      const remove = change(() => cell.value.delete(name), "removed");
      if (!guide.requires(name)) part.append(button("Remove", remove, `Remove ${title}`));
      return part;
    };
    const members = [...new Set([...guide.names, ...cell.value.keys()])].map(member);
    return h("fieldset.record", h(inList || !path.length ? "legend.unseen" : "legend", label), members);
  }

  #list(cell, guide, path, label) {
    const items = cell.value;
    const item = (each, place) => {
      const name = `${label} ${place + 1}`;
      const remove = () => (items.splice(place, 1), this.#reshape([...path, place], `${name} is removed.`));
      const raise = () => {
        items.splice(place - 1, 0, ...items.splice(place, 1));
        this.#reshape([...path, place - 1], `${name} is now number ${place}.`);
      };
      const tools = [place > 0 && button("↑", raise, `Move ${name} up`), button("✕", remove, `Remove ${name}`)];
      return h("li", this.#part(each, guide.item(place), [...path, place], name), h("div.tools", tools));
    };
    const add = () => {
      items.push(blank(guide.item(items.length)));
      this.#reshape([...path, items.length - 1], `${label} has ${count(items.length, "item")}.`);
    };
    const hasRoom = items.length < (guide.keyword("maxItems") ?? Infinity);
    return h(
      "fieldset.list",
      h("legend", label, cell.at && flags(cell.at)),
      guide.description && h("p.hint", guide.description),
      h("ol", items.map(item)),
      hasRoom ? button("Add", add, `Add to ${label}`) : h("p.hint", "The list is full."),
    );
  }

  #value(cell, guide, path, label) {
    const options = guide.options ?? (guide.isA("boolean", typeOf(cell.value)) && [true, false]);
    if (cell.value === null && !options) return h("div.field", h("span.label", label, cell.at && flags(cell.at)));
    const control = options ? choice(cell.value, options) : textArea({ rows: 1 });
    const isNumber = guide.isA("number", typeOf(cell.value));
    const part = field(label, control, guide.description);
    const marks = h("span", cell.at && flags(cell.at));
    part.firstChild.after(marks);
    const take = () => {
      const text = control.value;
      if (options) cell.value = wrap(readJson(`${text} `)).value;
      else cell.value = isNumber && NUMBER.test(text.trim()) ? new Digits(text.trim()) : text;
      cell.at = undefined;
      fill(marks);
      part.querySelector(".refusal")?.remove();
      this.onchange();
    };
    control.addEventListener("input", take);
    if (options) return part;
    control.value = cell.value instanceof Digits ? cell.value.text : cell.value;
    const set = (text) => {
      if (text) control.value = text;
      control.focus();
      if (text) control.dispatchEvent(new Event("input", { bubbles: true }));
    };
    if (guide.keyword("x-quote")) this.#quoting(part, control, cell, guide.keyword("x-quote"), set);
    if (guide.keyword("x-list")) this.#searching(part, control, guide.keyword("x-list"), set);
    return part;
  }

  #quoting(part, control, cell, kind, set) {
    // Words that occur twice or in a question may be denied, so the reviewer sees each place without asking.
    const repeats = h("div.document.excerpts");
    let quote;
    const locate = () => {
      quote = cell.at?.quotes?.find(({ path }) => path === cell.at.pointer) ?? this.source.find(control.value);
      const needsContext = placesOf(quote).some((place, at) => at > 0 || place.answer || place.attachment);
      fill(repeats, needsContext && this.excerpts(quote));
    };
    locate();
    control.addEventListener("input", locate);
    for (const event of ["focusin", "mouseenter", "input"]) part.addEventListener(event, () => this.source.light(quote));
    const pick = button("Pick", async () => set(await this.source.pick(kind)), "Pick the words in the case");
    part.classList.add("quoted");
    control.after(pick, repeats);
  }

  #searching(part, control, name, set) {
    const matches = h("div.matches", { role: "group", "aria-label": "Matches" });
    control.placeholder = "Search by code or words";
    control.addEventListener("input", async ({ isTrusted }) => {
      // A match has been chosen.
      if (!isTrusted) return fill(matches);
      const body = { name, words: control.value.slice(0, 200), release: this.release };
      const found = await call("POST", "v1/lists/search", { body }).catch((error) => ({ entries: [], error }));
      if (body.words !== control.value.slice(0, 200)) return;
      const said = found.error?.message ?? `${found.entries.length} of ${count(found.total, "match", "matches")}.`;
      const use = (entry) => button(entry, () => set(entry));
      fill(matches, found.entries.map(use), h("p.hint", { role: "status" }, said));
    });
    control.after(matches);
  }
}

const button = (text, onclick, label) => h("button.quiet", { type: "button", onclick, "aria-label": label }, text);

const ordered = (fields, names) =>
  new Map([...new Set([...names, ...fields.keys()])].filter((key) => fields.has(key)).map((key) => [key, fields.get(key)]));

function choice(value, options) {
  const name = (each) =>
    each === null ? "Not given" : typeof each === "boolean" ? (each ? "Yes" : "No") : (each.trim?.() ?? JSON.stringify(each));
  const pairs = options.map((each) => [writeJson(readJson(`${JSON.stringify(each)} `)), name(each)]);
  const chosen = writeJson(value instanceof Map || Array.isArray(value) ? valueOf({ value }) : value);
  // The schema's other alternatives may allow a value that is not listed.
  const own = [chosen, value === "" ? "Choose…" : name(JSON.parse(chosen))];
  return select(pairs.some(([each]) => each === chosen) ? pairs : [own, ...pairs], chosen);
}
