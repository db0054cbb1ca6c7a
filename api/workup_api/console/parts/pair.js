// One case of a comparison: its two runs side by side, with what changed marked. A run that was refused is null.

import { h } from "../core/dom.js";
import { listed, words } from "../core/format.js";
import { altered, cutValues, hasEnded, isKept, jobsOf, pathOf, stepsOf } from "../core/stages.js";
import { isItem, keyOf, titleOf } from "../core/steps.js";
import { fieldsOf, wordChanges } from "../output/changes.js";
import { nameOf, reasonOf, statusPill } from "./outcome.js";
import { note, pill } from "./widgets.js";

const TONES = { Running: "busy", Changed: "warn", Same: "good", "Not compared": "plain" };
// A stage behind one that failed has no job.
const NOT_RUN = { status: "cancelled", error: { code: "upstream_failed" } };
const SKIPPED = { status: "skipped" };
const outcomeOf = (job) =>
  job &&
  JSON.stringify([job.item, job.result ? job.receipt.output_sha256 : [job.status === "skipped", job.error?.code]]);

/** Why the runs say nothing about their releases, if they do not. */
function mishap(runs) {
  const jobs = runs.filter(Boolean).flatMap(jobsOf);
  const gone = jobs.find((job) => !isKept(job));
  if (!jobs.length) return "Both releases refused it.";
  if (gone) return `Its text is ${gone.text_state}.`;
  if (jobs.some(altered)) return "A stored output was changed after the model wrote it.";
  const stopped = jobs.find((job) => ["cancelled", "release_gone"].includes(job.error?.code));
  return stopped && reasonOf(stopped);
}

/** One for each stage, question or item that either run has. */
function stageRows(runs) {
  const sides = runs.map((run) => new Map((run ? stepsOf(run) : []).map(({ stage, jobs }) => [stage, jobs])));
  return [...new Set(sides.flatMap((side) => [...side.keys()]))].flatMap((stage) => {
    const steps = new Map(sides.flatMap((side) => side.get(stage) ?? []).map((job) => [keyOf(job), job]));
    return [...(steps.size ? steps.values() : [{ stage }])].map((step) => {
      const jobs = sides.map((side, place) => {
        if (side.get(stage)?.length === 0) return runs[place].skipped.includes(stage) ? SKIPPED : NOT_RUN;
        return side.get(stage)?.find((job) => keyOf(job) === keyOf(step));
      });
      return { step, jobs, changed: outcomeOf(jobs[0]) !== outcomeOf(jobs[1]) };
    });
  });
}

export function verdictOf(runs) {
  if (mishap(runs)) return "Not compared";
  if (runs.some((run) => run && !hasEnded(run))) return "Running";
  return stageRows(runs).some(({ changed }) => changed) ? "Changed" : "Same";
}

/** `names` head the two sides, and `title` gives a stage's. */
export function pairCard(label, runs, names, title) {
  const verdict = verdictOf(runs);
  const link = (run, side) =>
    run
      ? h("span", h("a", { href: `#/${pathOf(run)}` }, names[side]), " ", statusPill(run))
      : h("span.muted", `${names[side]} refused it`);
  const header = h("header", h("h2", label), runs.map(link), pill(TONES[verdict], verdict));
  const rows = verdict === "Changed" ? stageRows(runs) : [];
  const same = rows.filter(({ changed }) => !changed).map(({ step }) => titleOf(step, { title }));
  return h(
    "section.card.pair",
    { "aria-label": label },
    header,
    verdict === "Not compared" && h("div.body", note("plain", "Not compared.", mishap(runs))),
    same.length > 0 && h("p.unchanged", `No change in ${listed(same)}.`),
    rows.filter(({ changed }) => changed).map(({ step, jobs }) => stageTable(titleOf(step, { title }), jobs, names)),
  );
}

function stageTable(title, jobs, names) {
  const row = (label, cells, changed = true) =>
    h(
      changed ? "tr" : "tr.same",
      h("th", { scope: "row" }, label),
      cells.map((cell, side) => h("td", { "data-name": names[side], dir: "auto" }, cell)),
    );
  const fields = jobs.some((job) => job?.result) ? fieldsOf(...jobs.map((job) => job?.result)) : [];
  const endings = jobs.map((job) => ending(job, jobs.some((other) => other && isItem(other)) ? "item" : "stage"));
  const items = jobs.map(({ item = null } = {}) =>
    typeof item === "string" ? item : item !== null && JSON.stringify(item),
  );
  return h(
    "table.sides",
    { "aria-label": title },
    h(
      "thead",
      h(
        "tr",
        [title, ...names].map((name) => h("th", { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      items.some(Boolean) && row("Item", items, items[0] !== items[1]),
      endings.some((each) => each !== "Succeeded") && row("Outcome", endings),
      fields.map((field) => row(labelOf(field.path), cells(field, jobs), field.changed)),
    ),
  );
}

function ending(job, noun) {
  if (!job) return h("span.nothing", `It has no such ${noun}.`);
  if (job.status === "failed") return h("span.reason", `Failed: ${reasonOf(job)}`);
  const cut = cutValues(job);
  return cut.length ? [nameOf(job), h("mark.flag.warn", "Value cut"), " ", cut.join(", ")] : nameOf(job);
}

const labelOf = (path) =>
  path.map((step) => (typeof step === "number" ? step + 1 : words(step))).join(" › ") || "Output";

function cells({ a, b }, jobs) {
  return wordChanges(a ?? "", b ?? "").map((runs, side) => {
    if ([a, b][side] === undefined) return jobs[side]?.result && h("span.nothing", "Not in this output");
    const mark = ({ text, shared }) => (shared ? text : h(side ? "ins.good" : "del.bad", text));
    return runs.length ? runs.map(mark) : h("span.nothing", "Empty");
  });
}
