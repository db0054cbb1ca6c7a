// The scores that `workup compare` or `workup batch` reported. The file is read in the browser, and is not kept.

import { h, setChildren } from "../core/dom.js";
import { formatCount, formatNumber } from "../core/format.js";
import { field, noticeBox, panel, table } from "./widgets.js";

const MAX_FILE_BYTES = 20e6;
const METRICS = { accuracy: "Accuracy", precision: "Precision", recall: "Recall", f1: "F1" };
const formatScore = (value) => value?.toFixed(3);
const formatDifference = (value) => `${value < 0 ? "" : "+"}${value.toFixed(3)}`;
const percent = (value) => `${formatNumber(100 * value)}%`;
const pointerLabel = (place) => h("code", place || "(output)");

/** `control` is the file input, and `element` shows the scores. `guard` belongs to the form that holds the input. */
export function scoresViewer(guard) {
  const [file, element] = [h("input", { type: "file", accept: ".json" }), h("div.stack.scores", { tabindex: -1 })];
  const open = async () => {
    const [chosen] = file.files;
    setChildren(element);
    try {
      setChildren(element, await scorePanels(chosen)).focus();
    } finally {
      file.value = "";
    }
  };
  file.addEventListener("change", guard(open));
  const hint = "The summary.json of workup compare, or what workup batch --json printed. It is not uploaded.";
  return { control: field("Or open its scores", file, hint), element };
}

async function scorePanels(file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`The file is over ${MAX_FILE_BYTES / 1e6} MB, so it is no summary.`);
  let panels;
  try {
    const report = JSON.parse(await file.text());
    panels = report.files ? report.files.map(batchPanels) : [comparisonPanels(report)];
  } catch {
    throw new Error("That is neither the summary.json of workup compare nor what workup batch --json prints.");
  }
  if (!panels.some(Boolean)) throw new Error("It has no scores, since no case had a right answer.");
  return panels;
}

function comparisonPanels({ a, b, scores, fields = {}, worse, compared }) {
  const named = (place, metrics) => Object.entries(metrics).map(([metric, score]) => ({ place, metric, ...score }));
  const rows = [...named(null, scores), ...Object.entries(fields).flatMap((each) => named(...each))];
  const columns = {
    Field: ({ place }) => (place === null ? "Whole answer" : pointerLabel(place)),
    Score: ({ metric }) => METRICS[metric] ?? metric.replace("rouge", "ROUGE-").replace("top_", "Top-"),
    [`A: ${a.release}`]: (row) => formatScore(row.a),
    [`B: ${b.release}`]: (row) => formatScore(row.b),
    Difference: ({ difference }) => formatDifference(difference),
    "95% interval": ({ interval }) => interval?.map(formatDifference).join(" to ") ?? "None",
    Cases: ({ cases }) => formatNumber(cases),
  };
  const verdict = worse.length
    ? noticeBox("bad", `${b.release} is worse than ${a.release}.`, worse.join(" "))
    : noticeBox("plain", `${b.release} is no worse than ${a.release}.`, `${formatCount(compared, "case")} compared.`);
  const title = `Scores of ${a.release} and ${b.release}`;
  return (
    rows.length > 0 && [panel(title, h("div.body", verdict), table(title, columns, rows)), itemErrorsPanel([a, b])]
  );
}

function batchPanels({ input, release, fields = {} }) {
  const rows = Object.entries(fields).map(([place, score]) => ({ place, ...score }));
  const ranked = ({ top_k }) => top_k?.slice(1, 5).map((share, k) => h("p", `Top-${k + 2}: ${formatScore(share)}`));
  const columns = {
    Field: ({ place }) => pointerLabel(place),
    Rows: (row) => formatNumber(row.rows),
    ...Object.fromEntries(Object.entries(METRICS).map(([metric, name]) => [name, (row) => formatScore(row[metric])])),
    ...(rows.some(ranked) && { Ranked: ranked }),
    ...(rows.some((row) => row.threshold) && {
      "Review threshold": (row) => row.threshold && describeThreshold(row.threshold),
    }),
  };
  const title = `Scores of ${release} on ${input}`;
  return rows.length > 0 && [panel(title, table(title, columns, rows)), itemErrorsPanel([{ release, fields }])];
}

function describeThreshold({ max_error, below, held, error, interval, cases_needed }) {
  if (below === null) {
    return `No threshold keeps errors under ${percent(max_error)}. That takes ${formatCount(cases_needed, "case")} with no error.`;
  }
  const rest = `${percent(error)} are wrong (${interval.map(percent).join(" to ")})`;
  return below ? `below = ${below} holds ${percent(held)}. Of the rest, ${rest}.` : `Not needed: ${rest}.`;
}

function itemErrorsPanel(sides) {
  const rows = sides
    .flatMap(({ release, fields = {} }) => Object.entries(fields).map(([place, each]) => ({ release, place, ...each })))
    .filter(({ omitted, invented }) => Object.keys({ ...omitted, ...invented }).length);
  const list = (counts) => Object.entries(counts).map(([text, rows]) => h("p", { dir: "auto" }, `${text} (${rows})`));
  const columns = {
    Field: ({ place }) => pointerLabel(place),
    Release: ({ release }) => release,
    Omitted: ({ omitted }) => list(omitted),
    Invented: ({ invented }) => list(invented),
  };
  const title = "Commonest omitted and invented items";
  return rows.length > 0 && panel(title, table(title, columns, rows));
}
