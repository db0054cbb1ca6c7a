// The small pieces that every page is made of.

import { fill, h } from "../core/dom.js";
import { short } from "../core/format.js";

let serial = 0;

export function heading(title, { beside, below, tools } = {}) {
  const line = h("div.title", h("h1", { tabindex: -1 }, title), beside);
  return h("div.heading", h("div", line, below && h("p.muted", below)), tools);
}

/** A panel's content runs to its edges, as a table does. A card's has a margin. */
export const panel = (title, ...content) => h("section.card", h("header", h("h2", title)), content);
export const card = (title, ...content) => panel(title, h("div.body", content));
export const empty = (text, action) => h("div.card.empty", h("p", text), action);
/** A tone is good, warn, bad, busy or plain. Its colour only ever repeats what the words say. */
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const note = (tone, lead, ...rest) => h(`div.note.${tone}`, h("strong", lead), " ", rest);
export const hash = (value) => (value ? h("code.hash", value) : h("span.muted", "None"));
export const idLink = (kind, id) => h("a.id", { href: `#/${kind}/${id}` }, short(id));

/** Pairs of a name and a value. A pair with no value is left out. */
export function facts(...pairs) {
  const known = pairs.filter((pair) => pair && (pair[1] || pair[1] === 0));
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** Columns are `{name: row => cell}`. On a narrow screen each row is a block, and `data-name` labels its cells. */
export function table(label, columns, rows) {
  const names = Object.keys(columns);
  const row = (each) =>
    h(
      "tr",
      names.map((name) => h("td", { "data-name": name }, columns[name](each))),
    );
  const head = h(
    "thead",
    h(
      "tr",
      names.map((name) => h("th", { scope: "col" }, name)),
    ),
  );
  return h("table", { "aria-label": label }, head, h("tbody", rows.map(row)));
}

export function field(label, control, hint) {
  control.id = `field-${++serial}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const help = hint && h("p.hint", { id: `${control.id}-hint` }, hint);
  return h("div.field", h("label", { for: control.id }, label), control, help);
}

/** Options are pairs of a value and its text. */
export function select(options, chosen) {
  return h(
    "select",
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
}

/** For patient text. A browser's spelling service may send it away, and its form history would keep it. */
export const textArea = (attributes) =>
  h("textarea", { dir: "auto", spellcheck: "false", autocomplete: "off", ...attributes });

/** One choice among a few, as buttons side by side. */
export function segments(label, names, onChoice, first = names[0]) {
  const choose = (chosen) => {
    buttons.forEach((button, place) => (button.ariaPressed = names[place] === chosen));
    onChoice(chosen);
  };
  const buttons = names.map((name) =>
    h("button", { type: "button", "aria-pressed": String(name === first), onclick: () => choose(name) }, name),
  );
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/** A place for what went wrong, and `guard`, which makes a handler that runs once at a time and reports there. */
export function problems() {
  const element = h("div.slot", { role: "alert" });
  const guard = (work) => async (event) => {
    event.preventDefault();
    // Not `disabled`, which would drop the keyboard's focus.
    const button = event.submitter ?? event.currentTarget;
    if (button.ariaDisabled) return;
    button.ariaDisabled = true;
    fill(element);
    await work().catch((error) => fill(element, note("bad", "That did not work.", error.message)));
    button.ariaDisabled = null;
  };
  return { element, guard };
}

/** A modal form. `work` runs when it is sent, and it stays open, with the reason, if that fails. */
export function ask({ title, content, button, work }) {
  const { element, guard } = problems();
  const close = () => dialog.close();
  const buttons = h("div.buttons", h("button", { type: "button", onclick: close }, "Go back"), button);
  const form = h(
    "form.stack",
    { onsubmit: guard(() => work().then(close)) },
    h("h2", title),
    content,
    element,
    buttons,
  );
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  // Inside main, so that it goes when its page does.
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return dialog;
}
