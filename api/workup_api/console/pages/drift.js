// How often reviewers corrected and rejected the model's outputs, week by week.

import { get } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { fill, h } from "../core/dom.js";
import { number, words } from "../core/format.js";
import { keepPlace } from "../core/router.js";
import { chart } from "../parts/chart.js";
import { empty, field, heading, panel, select, table } from "../parts/widgets.js";

const WEEKS = 26;
const percent = (value) => `${number(value)}%`;
const day = (date) => new Date(date).toLocaleDateString([], { dateStyle: "medium", timeZone: "UTC" });
const sum = (rows, of) => rows.reduce((total, row) => total + of(row), 0);
const distinct = (values) => [...new Set(values)].filter(Boolean).sort();
const fieldName = (pointer) => pointer.split("/").slice(1).map(words).join(" › ");

export async function driftPage({ query, signal }) {
  const below = `How often reviewers corrected or rejected what the model wrote in each of the last ${WEEKS} weeks.`;
  const top = heading("Drift", { below });
  if (!(await loadCaller(signal)).reviewer) return [top, empty("Only a reviewer or an admin can see this.")];
  const { weeks, items } = await get(`v1/reviews/drift?weeks=${WEEKS}`, signal);
  if (!items.length) return [top, empty("No output of these weeks has been signed, corrected or rejected.")];

  const choice = (name, all, values, label = String) =>
    select([["", all], ...distinct(values).map((each) => [each, label(each)])], query.get(name));
  const controls = {
    release: choice("release", "All releases", items.map(({ release }) => release)),
    stage: choice("stage", "All stages", items.map(({ stage }) => stage)),
    field: choice("field", "Any field", items.flatMap(({ fields }) => Object.keys(fields)), fieldName),
  };
  const shown = h("div.stack");
  const draw = () => {
    const chosen = Object.fromEntries(Object.entries(controls).map(([name, { value }]) => [name, value]));
    // A field's rate is among the outputs of the stages that have it.
    const stages = items.filter(({ fields }) => chosen.field in fields).map(({ stage }) => stage);
    const rows = items
      .filter((row) => ["release", "stage"].every((name) => [row[name], ""].includes(chosen[name])))
      .filter(({ stage }) => !chosen.field || stages.includes(stage));
    const corrected = (row) => (chosen.field ? (row.fields[chosen.field]?.corrected ?? 0) : row.corrected);
    fill(shown, rows.length ? [charts(weeks, rows, corrected), listing(rows, corrected)] : empty("Nothing matches."));
    return chosen;
  };
  draw();
  const filters = Object.entries(controls).map(([name, control]) => field(words(name), control));
  return [top, h("div.choices", { onchange: () => keepPlace(draw()) }, filters), shown];
}

function charts(weeks, rows, corrected) {
  const points = weeks.map((start) => ({ start, rows: rows.filter(({ week }) => week === start) }));
  const of = (title, count) =>
    chart({
      title,
      about: "The share of the reviewed outputs, by week.",
      points,
      value: (point) => (100 * sum(point.rows, count)) / (sum(point.rows, (row) => row.reviewed) || 1),
      label: percent,
      when: day,
      least: 10,
    });
  return h("div.halves", of("Corrected", corrected), of("Rejected", (row) => row.rejected));
}

function listing(rows, corrected) {
  const share = (count, { reviewed }) => `${number(count)} (${percent((100 * count) / reviewed)})`;
  const columns = {
    "Week of": ({ week }) => day(week),
    Release: ({ release }) => release ?? "None",
    Stage: ({ stage }) => stage,
    Reviewed: ({ reviewed }) => number(reviewed),
    Corrected: (row) => share(corrected(row), row),
    Rejected: (row) => share(row.rejected, row),
    "Corrected fields": (row) =>
      Object.entries(row.fields)
        .sort(([, a], [, b]) => b.corrected - a.corrected)
        .map(([pointer, each]) => h("p", `${fieldName(pointer)}: ${share(each.corrected, row)}`)),
  };
  return panel("By week", table("By week", columns, rows.toReversed()));
}
