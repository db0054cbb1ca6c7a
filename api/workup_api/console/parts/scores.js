// The scores that `workup compare` or `workup batch` reported. The file is read in the browser, and is not kept.

import { fill, h } from "../core/dom.js";
import { count, number } from "../core/format.js";
import { field, note, panel, table } from "./widgets.js";

const FILE_BYTES = 20e6;
const METRICS = { accuracy: "Accuracy", precision: "Precision", recall: "Recall", f1: "F1" };
const fixed = (value) => value?.toFixed(3);
const signed = (value) => `${value < 0 ? "" : "+"}${value.toFixed(3)}`;
const percent = (value) => `${number(100 * value)}%`;
const pointer = (place) => h("code", place || "(output)");

/** `control` takes the file, and `element` shows it. `guard` is that of the form that holds the control. */
export function scoresViewer(guard) {
  const [file, element] = [h("input", { type: "file", accept: ".json" }), h("div.stack.scores", { tabindex: -1 })];
  const open = async () => {
    const [chosen] = file.files;
    fill(element);
    try {
      fill(element, await panelsOf(chosen)).focus();
    } finally {
      file.value = "";
    }
  };
  file.addEventListener("change", guard(open));
  const hint = "The summary.json of workup compare, or what workup batch --json printed. It is not uploaded.";
  return { control: field("Or open its scores", file, hint), element };
}

async function panelsOf(file) {
  if (file.size > FILE_BYTES) throw new Error(`The file is over ${FILE_BYTES / 1e6} MB, so it is no summary.`);
  let panels;
  try {
    const report = JSON.parse(await file.text());
    panels = report.files ? report.files.map(ofBatch) : [ofComparison(report)];
  } catch {
    throw new Error("That is neither the summary.json of workup compare nor what workup batch --json prints.");
  }
  if (!panels.some(Boolean)) throw new Error("It has no scores, since no case had a right answer.");
  return panels;
}

function ofComparison({ a, b, scores, fields = {}, worse, compared }) {
  const named = (place, metrics) => Object.entries(metrics).map(([metric, score]) => ({ place, metric, ...score }));
  const rows = [...named(null, scores), ...Object.entries(fields).flatMap((each) => named(...each))];
  const columns = {
    Field: ({ place }) => (place === null ? "Whole answer" : pointer(place)),
    Score: ({ metric }) => METRICS[metric] ?? metric.replace("rouge", "ROUGE-").replace("top_", "Top-"),
    [`A: ${a.release}`]: (row) => fixed(row.a),
    [`B: ${b.release}`]: (row) => fixed(row.b),
    Difference: ({ difference }) => signed(difference),
    "95% interval": ({ interval }) => interval?.map(signed).join(" to ") ?? "None",
    Cases: ({ cases }) => number(cases),
  };
  const verdict = worse.length
    ? note("bad", `${b.release} is worse than ${a.release}.`, worse.join(" "))
    : note("plain", `${b.release} is no worse than ${a.release}.`, `${count(compared, "case")} compared.`);
  const title = `Scores of ${a.release} and ${b.release}`;
  return rows.length > 0 && [panel(title, h("div.body", verdict), table(title, columns, rows)), items([a, b])];
}

function ofBatch({ input, release, fields = {} }) {
  const rows = Object.entries(fields).map(([place, score]) => ({ place, ...score }));
  const ranked = ({ top_k }) => top_k?.slice(1, 5).map((share, k) => h("p", `Top-${k + 2}: ${fixed(share)}`));
  const columns = {
    Field: ({ place }) => pointer(place),
    Rows: (row) => number(row.rows),
    ...Object.fromEntries(Object.entries(METRICS).map(([metric, name]) => [name, (row) => fixed(row[metric])])),
    ...(rows.some(ranked) && { Ranked: ranked }),
    ...(rows.some((row) => row.threshold) && { "Review threshold": (row) => row.threshold && threshold(row.threshold) }),
  };
  const title = `Scores of ${release} on ${input}`;
  return rows.length > 0 && [panel(title, table(title, columns, rows)), items([{ release, fields }])];
}

function threshold({ max_error, below, held, error, interval, cases_needed }) {
  if (below === null) {
    return `None keeps errors under ${percent(max_error)}. That takes ${count(cases_needed, "case")} with no error.`;
  }
  const rest = `${percent(error)} are wrong (${interval.map(percent).join(" to ")})`;
  return below ? `below = ${below} holds ${percent(held)}. Of the rest, ${rest}.` : `Not needed: ${rest}.`;
}

function items(sides) {
  const rows = sides
    .flatMap(({ release, fields = {} }) => Object.entries(fields).map(([place, each]) => ({ release, place, ...each })))
    .filter(({ omitted, invented }) => Object.keys({ ...omitted, ...invented }).length);
  const list = (counts) => Object.entries(counts).map(([text, rows]) => h("p", { dir: "auto" }, `${text} (${rows})`));
  const columns = {
    Field: ({ place }) => pointer(place),
    Release: ({ release }) => release,
    Omitted: ({ omitted }) => list(omitted),
    Invented: ({ invented }) => list(invented),
  };
  const title = "Commonest omitted and invented items";
  return rows.length > 0 && panel(title, table(title, columns, rows));
}
