// The fields that starting and resuming a work-up share: extra text for each stage, where to stop, and the limits.

import { h } from "../core/dom.js";
import { field, select, textArea } from "./widgets.js";

export const groupInput = () =>
  h("input", {
    pattern: "[A-Za-z0-9][A-Za-z0-9._:@\\-]{0,127}",
    title: "Letters, digits and . _ : @ -",
    autocomplete: "off",
    spellcheck: "false",
  });

/** `ahead` names the stages that may run. `read` gives the request's fields, and only those that were set. */
export function plan(lineup, ahead, { stop = ahead.at(-1), resuming = false } = {}) {
  const unset = resuming ? "As before" : "As each stage says";
  const inputs = ahead.map((name) => {
    const area = textArea({ rows: 4, "aria-label": `Extra input for ${lineup.title(name)}` });
    const step = h("span.step", lineup.chain.indexOf(name) + 1);
    const remark = h("small", lineup.find(name).available ? "Extra input" : "No adapter is set");
    return {
      name,
      area,
      row: h("details", { open: resuming && name === ahead[0] }, h("summary", step, lineup.title(name), remark), area),
    };
  });
  const last = select(
    ahead.map((name) => [name, lineup.title(name)]),
    stop,
  );
  const chosen = () => ahead.slice(0, ahead.indexOf(last.value) + 1);
  const dim = () => inputs.forEach(({ name, row }) => row.classList.toggle("later", !chosen().includes(name)));
  last.addEventListener("change", dim);
  dim();

  const group = groupInput();
  const tokens = h("input", { type: "number", min: 1, placeholder: unset });
  const onLimit = select([
    ["", unset],
    ["close", "Close the output early"],
    ["fail", "Fail the stage"],
  ]);
  const more = h(
    "details.more",
    h("summary", "More options"),
    h(
      "div.stack",
      field("Group", group, "An opaque id, such as an encounter's. It outlives erasure, so use no name."),
      field("Token limit", tokens),
      field("At the token limit", onLimit),
    ),
  );
  // A browser cannot point at a mistake inside a closed disclosure.
  more.addEventListener("invalid", () => (more.open = true), true);

  return {
    element: h(
      "div.stack",
      h(
        "div.plan",
        inputs.map(({ row }) => row),
      ),
      field("Stop after", last, "You can resume from there, with new findings."),
      more,
    ),
    setInputs(texts) {
      for (const { name, area, row } of inputs) row.open = Boolean((area.value = texts[name] ?? ""));
    },
    read: () => ({
      inputs: Object.fromEntries(inputs.map(({ name, area }) => [name, area.value.trim()]).filter(([, text]) => text)),
      stages: last.value === stop ? undefined : chosen(),
      group: group.value || undefined,
      max_new_tokens: tokens.valueAsNumber || undefined,
      on_limit: onLimit.value || undefined,
    }),
  };
}
