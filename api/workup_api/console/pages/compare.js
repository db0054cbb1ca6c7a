// A comparison. The address names its pairs of runs, which are read again and again: they end, and may be erased.

import { call, get } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { h, refill } from "../core/dom.js";
import { between, count, duration, number } from "../core/format.js";
import { poll } from "../core/poll.js";
import { readComparison } from "../core/releases.js";
import { closedEarly, cutShort, cutValues, hasEnded, jobsOf, stageConfigOf, pathOf } from "../core/stages.js";
import { pairCard, verdictOf } from "../parts/pair.js";
import { empty, heading, problems, table } from "../parts/widgets.js";

const PAGE = 20;

export async function comparePage({ query, signal }) {
  const { kind, pairs } = readComparison(query);
  const first = Math.max(0, Number.parseInt(query.get("from")) || 0);
  const shown = pairs.slice(first, first + PAGE);
  const read = (id) => (id ? get(`v1/${kind}/${encodeURIComponent(id)}`, signal) : null);
  const readAll = () => Promise.all(shown.map((ids) => Promise.all(ids.map(read))));
  const caller = await loadCaller(signal);
  let runs = await readAll();
  if (!runs.flat().some(Boolean)) {
    return [
      heading("Comparison"),
      empty("This address names no cases.", h("a.button", { href: "#/releases" }, "Start a comparison")),
    ];
  }

  const samples = [0, 1].map((side) => runs.map((pair) => pair[side]).find(Boolean));
  const names = samples.map((run, side) => `${"AB"[side]}${run?.release ? `: ${run.release}` : ""}`);
  const configs = await Promise.all(samples.filter(Boolean).map((run) => stageConfigOf(run, signal)));
  const title = (stage) => (configs.findLast((each) => each.find(stage)) ?? configs[0]).title(stage);

  const [lead, totals, cards] = [h("span", { role: "status" }), h("div.card.totals"), shown.map(() => h("div"))];
  const drawn = [];
  const { element: problem, guard } = problems();
  const unfinished = () => runs.flat().filter((run) => run && !hasEnded(run) && caller.controls(run));
  const stop = async () => {
    await Promise.all(unfinished().map((run) => call("POST", `v1/${pathOf(run)}/cancel`)));
    await load();
  };
  const cancel = h("button", { onclick: guard(stop) }, "Cancel the rest");
  const draw = () => {
    refill(lead, sentence(runs.map(verdictOf), pairs.length > PAGE));
    refill(
      totals,
      totalsTable(
        runs.filter((pair) => ["Changed", "Same"].includes(verdictOf(pair))),
        names,
      ),
    );
    runs.forEach((pair, place) => {
      // Marking long texts takes time, and nearly every look finds them as they were.
      if (drawn[place] === (drawn[place] = JSON.stringify(pair))) return;
      refill(cards[place], pairCard(`Case ${first + place + 1}`, pair, names, title));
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
    first > 0 && turn("Previous", Math.max(0, first - PAGE)),
    first + PAGE < pairs.length && turn("Next", first + PAGE),
  ];
  return [
    heading("Comparison", { below: lead, tools: cancel }),
    problem,
    totals,
    cards,
    paging.some(Boolean) && h("nav.buttons.pager", { "aria-label": "Paging" }, paging),
  ];
}

function sentence(verdicts, isPart) {
  const [changed, same, running, left] = ["Changed", "Same", "Running", "Not compared"].map(
    (name) => verdicts.filter((each) => each === name).length,
  );
  return [
    changed + same > 0 && `${changed} of ${count(changed + same, "case")}${isPart ? " on this page" : ""} changed.`,
    running > 0 && `${count(running, "case")} still to run.`,
    left > 0 && `${count(left, "case")} could not be compared.`,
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
    "Tokens in": (side) => number(sum((job) => job.result?.prompt_tokens)(side)),
    "Tokens out": (side) => number(sum((job) => job.result?.generated_tokens)(side)),
    Time: (side) => duration(sum((job) => job.started_at && between(job.started_at, job.finished_at))(side)),
  };
  return table("Totals", columns, [0, 1]);
}
