// One case of a comparison: its two runs side by side, with the differences marked. A refused run is null.

import { h } from "../core/dom.js";
import { formatList, humanize } from "../core/format.js";
import { cutValues, hasEnded, hasText, isTextAltered, jobsByStage, jobsOf, runPath } from "../core/runs.js";
import { isFanOutItem, jobKey, jobTitle } from "../core/stage-jobs.js";
import { diffFields, diffWords } from "../output/diff.js";
import { failureReason, statusBadges, statusName } from "./run-status.js";
import { badge, noticeBox } from "./widgets.js";

const TONES = { Running: "busy", Changed: "warn", Same: "good", "Not compared": "plain" };
// A stage that comes after a failed one has no job.
const NOT_RUN = { status: "cancelled", error: { code: "upstream_failed" } };
const SKIPPED = { status: "skipped" };
const outcomeKey = (job) =>
  job &&
  JSON.stringify([job.item, job.result ? job.receipt.output_sha256 : [job.status === "skipped", job.error?.code]]);

/** Why these runs cannot be compared, or undefined if they can. */
function whyNotComparable(runs) {
  const jobs = runs.filter(Boolean).flatMap(jobsOf);
  const gone = jobs.find((job) => !hasText(job));
  if (!jobs.length) return "Both releases refused it.";
  if (gone) return `Its text is ${gone.text_state}.`;
  if (jobs.some(isTextAltered)) return "A stored output was changed after the model wrote it.";
  const stopped = jobs.find((job) => ["cancelled", "release_gone"].includes(job.error?.code));
  return stopped && failureReason(stopped);
}

/** One row for each stage, question or item that either run has. */
function stageRows(runs) {
  const sides = runs.map((run) => new Map((run ? jobsByStage(run) : []).map(({ stage, jobs }) => [stage, jobs])));
  return [...new Set(sides.flatMap((side) => [...side.keys()]))].flatMap((stage) => {
    const steps = new Map(sides.flatMap((side) => side.get(stage) ?? []).map((job) => [jobKey(job), job]));
    return [...(steps.size ? steps.values() : [{ stage }])].map((step) => {
      const jobs = sides.map((side, place) => {
        if (side.get(stage)?.length === 0) return runs[place].skipped.includes(stage) ? SKIPPED : NOT_RUN;
        return side.get(stage)?.find((job) => jobKey(job) === jobKey(step));
      });
      return { step, jobs, changed: outcomeKey(jobs[0]) !== outcomeKey(jobs[1]) };
    });
  });
}

export function comparisonVerdict(runs) {
  if (whyNotComparable(runs)) return "Not compared";
  if (runs.some((run) => run && !hasEnded(run))) return "Running";
  return stageRows(runs).some(({ changed }) => changed) ? "Changed" : "Same";
}

/** `names` are the headings of the two sides. `title` returns a stage's title. */
export function comparisonCard(label, runs, names, title) {
  const verdict = comparisonVerdict(runs);
  const link = (run, side) =>
    run
      ? h("span", h("a", { href: `#/${runPath(run)}` }, names[side]), " ", statusBadges(run))
      : h("span.muted", `${names[side]} refused it`);
  const header = h("header", h("h2", label), runs.map(link), badge(TONES[verdict], verdict));
  const rows = verdict === "Changed" ? stageRows(runs) : [];
  const same = rows.filter(({ changed }) => !changed).map(({ step }) => jobTitle(step, { title }));
  return h(
    "section.card.pair",
    { "aria-label": label },
    header,
    verdict === "Not compared" && h("div.body", noticeBox("plain", "Not compared.", whyNotComparable(runs))),
    same.length > 0 && h("p.unchanged", `No change in ${formatList(same)}.`),
    rows.filter(({ changed }) => changed).map(({ step, jobs }) => stageTable(jobTitle(step, { title }), jobs, names)),
  );
}

function stageTable(title, jobs, names) {
  const row = (label, cells, changed = true) =>
    h(
      changed ? "tr" : "tr.same",
      h("th", { scope: "row" }, label),
      cells.map((cell, side) => h("td", { "data-name": names[side], dir: "auto" }, cell)),
    );
  const fields = jobs.some((job) => job?.result) ? diffFields(...jobs.map((job) => job?.result)) : [];
  const endings = jobs.map((job) =>
    outcomeCell(job, jobs.some((other) => other && isFanOutItem(other)) ? "item" : "stage"),
  );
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
      fields.map((field) => row(pathLabel(field.path), diffCells(field, jobs), field.changed)),
    ),
  );
}

function outcomeCell(job, noun) {
  if (!job) return h("span.nothing", `It has no such ${noun}.`);
  if (job.status === "failed") return h("span.reason", `Failed: ${failureReason(job)}`);
  const cut = cutValues(job);
  return cut.length ? [statusName(job), h("mark.flag.warn", "Value cut"), " ", cut.join(", ")] : statusName(job);
}

const pathLabel = (path) =>
  path.map((step) => (typeof step === "number" ? step + 1 : humanize(step))).join(" › ") || "Output";

function diffCells({ a, b }, jobs) {
  return diffWords(a ?? "", b ?? "").map((runs, side) => {
    if ([a, b][side] === undefined) return jobs[side]?.result && h("span.nothing", "Not in this output");
    const mark = ({ text, shared }) => (shared ? text : h(side ? "ins.good" : "del.bad", text));
    return runs.length ? runs.map(mark) : h("span.nothing", "Empty");
  });
}
