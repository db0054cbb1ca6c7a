// How often reviewers amended and rejected the model's outputs, week by week.

import { getJson } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { h, setChildren } from "../core/dom.js";
import { formatNumber, humanize } from "../core/format.js";
import { saveQueryInUrl } from "../core/router.js";
import { barChart } from "../components/bar-chart.js";
import { emptyState, field, heading, panel, select, table } from "../components/widgets.js";

const WEEKS = 26;
const percent = (value) => `${formatNumber(value)}%`;
const formatDay = (date) => new Date(date).toLocaleDateString([], { dateStyle: "medium", timeZone: "UTC" });
const sum = (rows, of) => rows.reduce((total, row) => total + of(row), 0);
const distinct = (values) => [...new Set(values)].filter(Boolean).sort();
const fieldName = (pointer) => pointer.split("/").slice(1).map(humanize).join(" › ");

export async function driftPage({ query, signal }) {
  const below = `How often reviewers amended or rejected what the model wrote in each of the last ${WEEKS} weeks.`;
  const top = heading("Drift", { below });
  if (!(await loadCaller(signal)).reviewer) return [top, emptyState("Only a reviewer or an admin can see this.")];
  const { weeks, items } = await getJson(`v1/reviews/drift?weeks=${WEEKS}`, signal);
  if (!items.length) return [top, emptyState("No output from these weeks has been signed, amended or rejected.")];

  const choice = (name, all, values, label = String) =>
    select([["", all], ...distinct(values).map((each) => [each, label(each)])], query.get(name));
  const controls = {
    release: choice(
      "release",
      "All releases",
      items.map(({ release }) => release),
    ),
    stage: choice(
      "stage",
      "All stages",
      items.map(({ stage }) => stage),
    ),
    field: choice(
      "field",
      "Any field",
      items.flatMap(({ fields }) => Object.keys(fields)),
      fieldName,
    ),
  };
  const shown = h("div.stack");
  const draw = () => {
    const chosen = Object.fromEntries(Object.entries(controls).map(([name, { value }]) => [name, value]));
    // A field's rate counts only the outputs of the stages that have that field.
    const stages = items.filter(({ fields }) => chosen.field in fields).map(({ stage }) => stage);
    const rows = items
      .filter((row) => ["release", "stage"].every((name) => [row[name], ""].includes(chosen[name])))
      .filter(({ stage }) => !chosen.field || stages.includes(stage));
    const corrected = (row) => (chosen.field ? (row.fields[chosen.field]?.corrected ?? 0) : row.corrected);
    setChildren(
      shown,
      rows.length ? [charts(weeks, rows, corrected), weeklyTable(rows, corrected)] : emptyState("Nothing matches."),
    );
    return chosen;
  };
  draw();
  const filters = Object.entries(controls).map(([name, control]) => field(humanize(name), control));
  return [top, h("div.choices", { onchange: () => saveQueryInUrl(draw()) }, filters), shown];
}

function charts(weeks, rows, corrected) {
  const points = weeks.map((start) => ({ start, rows: rows.filter(({ week }) => week === start) }));
  const of = (title, count) =>
    barChart({
      title,
      about: "The share of the reviewed outputs, by week.",
      points,
      value: (point) => (100 * sum(point.rows, count)) / (sum(point.rows, (row) => row.reviewed) || 1),
      label: percent,
      when: formatDay,
      least: 10,
    });
  return h(
    "div.halves",
    of("Amended", corrected),
    of("Rejected", (row) => row.rejected),
  );
}

function weeklyTable(rows, corrected) {
  const share = (count, { reviewed }) => `${formatNumber(count)} (${percent((100 * count) / reviewed)})`;
  const columns = {
    "Week of": ({ week }) => formatDay(week),
    Release: ({ release }) => release ?? "None",
    Stage: ({ stage }) => stage,
    Reviewed: ({ reviewed }) => formatNumber(reviewed),
    Amended: (row) => share(corrected(row), row),
    Rejected: (row) => share(row.rejected, row),
    "Amended fields": (row) =>
      Object.entries(row.fields)
        .sort(([, a], [, b]) => b.corrected - a.corrected)
        .map(([pointer, each]) => h("p", `${fieldName(pointer)}: ${share(each.corrected, row)}`)),
  };
  return panel("By week", table("By week", columns, rows.toReversed()));
}
