// The queue, throughput and latency, and the workers.

import { getJson } from "../core/api.js";
import { h, setChildren, updateChildren } from "../core/dom.js";
import { formatCount, formatDateTime, formatDuration, formatNumber } from "../core/format.js";
import { poll } from "../core/poll.js";
import { saveQueryInUrl } from "../core/router.js";
import { barChart } from "../components/bar-chart.js";
import { badge, detailsList, emptyState, heading, noticeBox, segmentedControl } from "../components/widgets.js";

const PERIODS = { "5 min": 5, "30 min": 30, "3 hours": 180, "24 hours": 1440 };

export async function statusPage({ query, signal }) {
  const body = h("div.stack");
  const first = Object.keys(PERIODS).find((span) => PERIODS[span] === Number(query.get("minutes"))) ?? "30 min";
  let minutes = PERIODS[first];
  const load = async () => {
    const asked = minutes;
    const overview = await getJson(`v1/overview?minutes=${asked}`, signal);
    if (asked !== minutes) return;
    updateChildren(
      body,
      incompleteDataNotice(overview),
      figures(overview),
      charts(overview),
      h("h2", "Workers"),
      workerCards(overview),
    );
  };
  const choose = (span) => {
    minutes = PERIODS[span];
    saveQueryInUrl({ minutes });
    load().catch((error) => setChildren(body, noticeBox("bad", "The figures did not load.", error.message)));
  };
  await load();
  poll(3, signal, load);
  return [
    heading("Status", {
      below: "Everyone's jobs together.",
      tools: segmentedControl("Period", Object.keys(PERIODS), choose, first),
    }),
    body,
  ];
}

const incompleteDataNotice = ({ complete_since: since }) =>
  since &&
  noticeBox(
    "warn",
    `The figures before ${formatDateTime(since)} are too low.`,
    "Only the last 2,000 jobs are counted.",
  );

function figures({ queued, running, oldest_queued_seconds, points }) {
  const sum = (name) => points.reduce((total, point) => total + point[name], 0);
  const figure = (name, value, remark) =>
    h("div.card", h("dt", name), h("dd", formatNumber(value), h("small", remark)));
  return h(
    "dl.figures",
    figure("Queued", queued, queued ? `the oldest for ${formatDuration(oldest_queued_seconds)}` : "now"),
    figure("Running", running, "now"),
    figure("Jobs ended", sum("jobs"), `${formatNumber(sum("failed"))} of them failed`),
    figure("Tokens written", sum("generated_tokens"), "in this period"),
  );
}

function charts({ points, interval_seconds }) {
  const perMinute = (name) => (point) => (60 * point[name]) / interval_seconds;
  return h(
    "div.charts",
    barChart({
      title: "Queue depth",
      about: "The most jobs that waited at once.",
      points,
      value: (point) => point.most_queued,
      label: formatNumber,
      least: 2,
    }),
    barChart({
      title: "Throughput",
      about: "Jobs per minute, with failures in red.",
      points,
      value: perMinute("jobs"),
      alarm: perMinute("failed"),
      label: formatNumber,
      least: 0.1,
    }),
    barChart({
      title: "Latency",
      about: "The median from joining the queue to success.",
      points,
      value: (point) => point.median_seconds,
      label: (seconds) => `${formatNumber(seconds)} s`,
      least: 0.1,
    }),
  );
}

function workerCards(overview) {
  return overview.workers.length
    ? overview.workers.map((each) => workerCard(each, overview.not_ready))
    : emptyState("No worker is running.");
}

function workerCard({ name, status, example, model_id, stages, engine, load_error }, notReady) {
  const loaded = notReady ? badge("warn", "Cannot run new work") : badge("good", "Ready");
  const state = status === "ready" ? loaded : badge("warn", load_error ? "Paused" : "Loading");
  const adapter = (stage) =>
    engine?.adapters[stage.name] ?? stage.adapter ?? (stage.available ? "none: the base model" : "none: it cannot run");
  const own = engine?.vllm_version ? null : engine;
  const setup = detailsList(
    ["Model", [engine?.base_model_id ?? model_id ?? "Not loaded yet", example && " (the example)"]],
    ["Why it is paused", load_error],
    ["Server", engine?.vllm_version && `vLLM ${engine.vllm_version}, whose weights are not hashed`],
    ["Runner", own && [own.runner, own.backend && ` (${own.backend})`, own.compat && ", in compatibility mode"]],
    ["Why this runner", own?.runner_note],
    ["Warning", engine?.warnings.join(" ") || null],
    ["Device", own && `${own.device}, quantization ${own.quantization}`],
    [
      "Capacity",
      engine && `${formatCount(engine.slots, "slot")}, context of ${formatCount(engine.context_size, "token")}`,
    ],
  );
  const adapters = detailsList(...stages.map((stage) => [stage.title, h("code", adapter(stage))]));
  return h(
    "section.card.worker",
    h("header", h("h3", name), state),
    h("div.body", h("div", h("h4", "Engine"), setup), h("div", h("h4", "Adapters"), adapters)),
  );
}
