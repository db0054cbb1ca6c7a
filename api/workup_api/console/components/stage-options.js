// The fields shared by starting and resuming a work-up: extra input for each stage, where to stop, and the options.
// Everything that will be sent is visible, so a collapsed row still shows its text.

import { h } from "../core/dom.js";
import { bindControl } from "../core/drafts.js";
import { FIELD_LABELS } from "../core/error-messages.js";
import { humanize } from "../core/format.js";
import { field, select, textArea } from "./widgets.js";

const DEFAULT_LABEL = "The stage's default";
const OPTIONS = ["group", "max_new_tokens", "on_limit", "on_cut"];
const NON_OPTION_FIELDS = ["case", "inputs", "stages", "interviewed", "chain", "release", "skip_review", "patient"];

export const groupInput = () =>
  h("input", {
    pattern: "\\s*([A-Za-z0-9][A-Za-z0-9._:@\\-]{0,127})?\\s*",
    title: "Letters, digits and . _ : @ -",
    autocomplete: "off",
    spellcheck: "false",
  });

/** The initial values of `stageOptions`, copied from an earlier request if there is one. */
export function initialOptionValues(stop, request = {}) {
  const others = Object.entries(request).filter(([name]) => ![...OPTIONS, ...NON_OPTION_FIELDS].includes(name));
  return {
    stop,
    inputs: { ...request.inputs },
    options: Object.fromEntries(OPTIONS.map((name) => [name, String(request[name] ?? "")])),
    // Options that only the API offers.
    others: others.map(([name, value]) => ({ name, value, kept: true })),
  };
}

/** `ahead` names the stages that may run. `read` gives the request's fields, with null or "" for an empty one. */
export function stageOptions(config, ahead, values, { openFirst = false, focusOn } = {}) {
  const rows = ahead.map((name, place) => inputRow(config, name, values.inputs, openFirst && !place));
  if (!ahead.includes(values.stop)) values.stop = ahead.at(-1);
  const last = bindControl(select(ahead.map((name) => [name, config.title(name)])), values, "stop");
  const chosen = () => ahead.slice(0, ahead.indexOf(last.value) + 1);
  const dim = () => rows.forEach(({ element }, place) => element.classList.toggle("later", place >= chosen().length));
  last.addEventListener("change", dim);
  dim();
  return {
    element: h(
      "div.stack",
      h(
        "div.plan",
        rows.map(({ element }) => element),
      ),
      field(FIELD_LABELS.stages, last, "You can resume from there, with new findings."),
      moreOptions(values, focusOn),
    ),
    /** Call this after changing `values.inputs` from outside. */
    showInputs: () => rows.forEach((row) => row.show()),
    read() {
      const options = Object.fromEntries(OPTIONS.map((name) => [name, values.options[name].trim() || null]));
      return {
        inputs: Object.fromEntries(rows.map(({ area }, place) => [ahead[place], area.value.trim()])),
        stages: chosen(),
        ...options,
        max_new_tokens: Number(options.max_new_tokens) || options.max_new_tokens,
      };
    },
  };
}

function inputRow(config, name, inputs, open) {
  const area = textArea({ rows: 4, "aria-label": `Extra input for ${config.title(name)}` });
  const remark = h("small", { dir: "auto" });
  const summary = h("summary", h("span.step", config.chain.indexOf(name) + 1), config.title(name), remark);
  const element = h("details", summary, area, h("p.hint", "This is stored with the case, for when you resume."));
  const describe = () => {
    const unseen = !element.open && area.value.trim().slice(0, 200);
    remark.textContent = unseen || inputHint(config.find(name), config.chainName);
    remark.classList.toggle("filled", Boolean(unseen));
  };
  const show = () => {
    area.value = Object.hasOwn(inputs, name) ? inputs[name] : "";
    element.open = open || Boolean(area.value);
    describe();
  };
  area.addEventListener("input", () => (area.value ? (inputs[name] = area.value) : delete inputs[name]));
  element.addEventListener("toggle", describe);
  show();
  return { element, area, show };
}

function inputHint({ available, needs_input }, chain) {
  if (!available) return "No adapter is set";
  return needs_input === true || (needs_input && needs_input.includes(chain)) ? "Waits for findings" : "Extra input";
}

function moreOptions({ options, others }, focusOn) {
  const choice = (...choices) => select([["", DEFAULT_LABEL], ...choices]);
  const controls = {
    group: groupInput(),
    max_new_tokens: h("input", {
      pattern: "\\s*([1-9][0-9]{0,8}|max)?\\s*",
      title: "A whole number above 0, or max",
      placeholder: DEFAULT_LABEL,
      autocomplete: "off",
    }),
    on_limit: choice(["close", "Close the output early"], ["fail", "Fail the stage"]),
    on_cut: choice(["report", "Mark it, and never fail"], ["fail", "Fail, even for a full list"]),
  };
  const hints = {
    group: "An opaque id, such as an encounter's. It is kept after erasure, so do not use a name.",
    on_limit: "By default, a stage that runs out of tokens fails.",
    on_cut: "By default, a cut string or number fails the stage, and a full list is marked.",
  };
  const labelOf = (name) => FIELD_LABELS[name] ?? humanize(name);
  const other = (option) => {
    const onchange = ({ target }) => (option.kept = target.checked);
    const text = h("span", `${humanize(option.name)}: `, h("code", JSON.stringify(option.value)));
    return h("label.option", h("input", { type: "checkbox", checked: option.kept, onchange }), text);
  };
  const remark = h("span.muted");
  const more = h(
    "details.more",
    h("summary", "More options", remark),
    h(
      "div.stack",
      OPTIONS.map((name) => field(labelOf(name), bindControl(controls[name], options, name), hints[name])),
      others.map(other),
    ),
  );
  const set = () => [
    ...OPTIONS.filter((name) => options[name].trim()),
    ...others.filter(({ kept }) => kept).map(({ name }) => name),
  ];
  controls[focusOn]?.setAttribute("autofocus", "");
  more.open = focusOn in controls || set().length > 0;
  more.addEventListener("toggle", () => {
    remark.textContent = more.open || !set().length ? "" : ` · Set: ${set().map(labelOf).join(", ")}`;
  });
  // A browser cannot show a validation error inside a closed <details>.
  more.addEventListener("invalid", () => (more.open = true), true);
  return more;
}
