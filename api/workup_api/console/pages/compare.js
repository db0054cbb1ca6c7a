// A comparison of two releases. The URL lists its pairs of runs. They are polled, because they may end or be erased.

import { getJson, requestJson } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { h, updateChildren } from "../core/dom.js";
import { formatCount, formatDuration, formatNumber, secondsBetween } from "../core/format.js";
import { poll } from "../core/poll.js";
import { parseComparisonQuery } from "../core/releases.js";
import { closedEarly, cutShort, cutValues, hasEnded, jobsOf, runPath } from "../core/runs.js";
import { loadStageConfigOfRun } from "../core/stage-config.js";
import { comparisonCard, comparisonVerdict } from "../components/comparison-card.js";
import { emptyState, errorArea, heading, table } from "../components/widgets.js";

const PAGE_SIZE = 20;

export async function comparePage({ query, signal }) {
  const { kind, pairs } = parseComparisonQuery(query);
  const first = Math.max(0, Number.parseInt(query.get("from")) || 0);
  const shown = pairs.slice(first, first + PAGE_SIZE);
  const read = (id) => (id ? getJson(`v1/${kind}/${encodeURIComponent(id)}`, signal) : null);
  const readAll = () => Promise.all(shown.map((ids) => Promise.all(ids.map(read))));
  const caller = await loadCaller(signal);
  let runs = await readAll();
  if (!runs.flat().some(Boolean)) {
    return [
      heading("Comparison"),
      emptyState("This address names no cases.", h("a.button", { href: "#/releases" }, "Start a comparison")),
    ];
  }

  const samples = [0, 1].map((side) => runs.map((pair) => pair[side]).find(Boolean));
  const names = samples.map((run, side) => `${"AB"[side]}${run?.release ? `: ${run.release}` : ""}`);
  const configs = await Promise.all(samples.filter(Boolean).map((run) => loadStageConfigOfRun(run, signal)));
  const title = (stage) => (configs.findLast((each) => each.find(stage)) ?? configs[0]).title(stage);

  const [lead, totals, cards] = [h("span", { role: "status" }), h("div.card.totals"), shown.map(() => h("div"))];
  const drawn = [];
  const { element: problem, guard } = errorArea();
  const unfinished = () => runs.flat().filter((run) => run && !hasEnded(run) && caller.controls(run));
  const stop = async () => {
    await Promise.all(unfinished().map((run) => requestJson("POST", `v1/${runPath(run)}/cancel`)));
    await load();
  };
  const cancel = h("button", { onclick: guard(stop) }, "Cancel the rest");
  const draw = () => {
    updateChildren(lead, summarizeVerdicts(runs.map(comparisonVerdict), pairs.length > PAGE_SIZE));
    updateChildren(
      totals,
      totalsTable(
        runs.filter((pair) => ["Changed", "Same"].includes(comparisonVerdict(pair))),
        names,
      ),
    );
    runs.forEach((pair, place) => {
      // Comparing long texts is slow, and most polls find them unchanged.
      if (drawn[place] === (drawn[place] = JSON.stringify(pair))) return;
      updateChildren(cards[place], comparisonCard(`Case ${first + place + 1}`, pair, names, title));
    });
    if (!unfinished().length && cancel === document.activeElement) document.querySelector("h1").focus();
    cancel.hidden = !unfinished().length;
  };
  const load = async () => {
    runs = await readAll();
    draw();
  };
  draw();
  poll(3, signal, load);

  const turn = (text, to) => h("a.button", { href: `#/releases/compare?${kind}=${query.get(kind)}&from=${to}` }, text);
  const paging = [
    first > 0 && turn("Previous", Math.max(0, first - PAGE_SIZE)),
    first + PAGE_SIZE < pairs.length && turn("Next", first + PAGE_SIZE),
  ];
  return [
    heading("Comparison", { below: lead, tools: cancel }),
    problem,
    totals,
    cards,
    paging.some(Boolean) && h("nav.buttons.pager", { "aria-label": "Paging" }, paging),
  ];
}

function summarizeVerdicts(verdicts, isPart) {
  const [changed, same, running, left] = ["Changed", "Same", "Running", "Not compared"].map(
    (name) => verdicts.filter((each) => each === name).length,
  );
  return [
    changed + same > 0 &&
      `${changed} of ${formatCount(changed + same, "case")}${isPart ? " on this page" : ""} changed.`,
    running > 0 && `${formatCount(running, "case")} still to run.`,
    left > 0 && `${formatCount(left, "case")} could not be compared.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function totalsTable(pairs, names) {
  const cases = (holds) => (side) => pairs.filter((pair) => pair[side] && jobsOf(pair[side]).some(holds)).length;
  const sum = (of) => (side) =>
    pairs.flatMap((pair) => (pair[side] ? jobsOf(pair[side]) : [])).reduce((total, job) => total + (of(job) || 0), 0);
  const columns = {
    Release: (side) => h("strong", names[side]),
    Failed: (side) => pairs.filter((pair) => pair[side]?.status !== "succeeded").length,
    "Value cut": cases((job) => cutValues(job).length),
    "Out of tokens": cases((job) => closedEarly(job) || cutShort(job)),
    "Tokens in": (side) => formatNumber(sum((job) => job.result?.prompt_tokens)(side)),
    "Tokens out": (side) => formatNumber(sum((job) => job.result?.generated_tokens)(side)),
    Time: (side) =>
      formatDuration(sum((job) => job.started_at && secondsBetween(job.started_at, job.finished_at))(side)),
  };
  return table("Totals", columns, [0, 1]);
}
