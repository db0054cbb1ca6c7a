// The small pieces that every page is made of.

import { h, setChildren } from "../core/dom.js";
import { shortId } from "../core/format.js";

let fieldCount = 0;

export function heading(title, { beside, below, tools } = {}) {
  const line = h("div.title", h("h1", { tabindex: -1 }, title), beside);
  return h("div.heading", h("div", line, below && h("p.muted", below)), tools);
}

/** A panel's content runs to its edges, as a table does. A card's has a margin. */
export const panel = (title, ...content) => h("section.card", h("header", h("h2", title)), content);
export const card = (title, ...content) => panel(title, h("div.body", content));
export const emptyState = (text, action) => h("div.card.empty", h("p", text), action);
/** A tone is good, warn, bad, busy or plain. The colour is never the only signal: the text says the same. */
export const badge = (tone, text) => h(`span.pill.${tone}`, text);
export const noticeBox = (tone, lead, ...rest) => h(`div.note.${tone}`, h("strong", lead), " ", rest);
export const hashText = (value) => (value ? h("code.hash", value) : h("span.muted", "None"));
export const idLink = (kind, id) => h("a.id", { href: `#/${kind}/${id}` }, shortId(id));

/** Pairs of a name and a value. A pair with no value is left out. */
export function detailsList(...pairs) {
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
  control.id = `field-${++fieldCount}`;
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

/**
 * For patient text. Spell checking is off because it may send text to a service, and autofill because it stores text.
 */
export const textArea = (attributes) =>
  h("textarea", { dir: "auto", spellcheck: "false", autocomplete: "off", ...attributes });

/** A segmented control: one choice among a few buttons. */
export function segmentedControl(label, names, onChoice, first = names[0]) {
  const choose = (chosen) => {
    buttons.forEach((button, place) => (button.ariaPressed = names[place] === chosen));
    onChoice(chosen);
  };
  const buttons = names.map((name) =>
    h("button", { type: "button", "aria-pressed": String(name === first), onclick: () => choose(name) }, name),
  );
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/** An `element` for errors, and `guard`, which wraps a handler so that it cannot overlap itself and reports there. */
export function errorArea() {
  const element = h("div.slot", { role: "alert" });
  const guard = (work) => async (event) => {
    event.preventDefault();
    // Not `disabled`, which would drop the keyboard's focus.
    const button = event.submitter ?? event.currentTarget;
    if (button.ariaDisabled) return;
    button.ariaDisabled = true;
    setChildren(element);
    await work().catch((error) => setChildren(element, noticeBox("bad", "That did not work.", error.message)));
    button.ariaDisabled = null;
  };
  return { element, guard };
}

/** A modal form that runs `work` on submit. If that fails, the dialog stays open and shows the error. */
export function openDialog({ title, content, button, work }) {
  const { element, guard } = errorArea();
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
  // The dialog goes inside <main>, so that it is removed with its page.
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return dialog;
}
