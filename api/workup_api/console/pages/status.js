// The queue, throughput and latency, and the workers.

import { get } from "../core/api.js";
import { fill, h, refill } from "../core/dom.js";
import { count, duration, moment, number } from "../core/format.js";
import { poll } from "../core/poll.js";
import { keepPlace } from "../core/router.js";
import { chart } from "../parts/chart.js";
import { empty, facts, heading, note, pill, segments } from "../parts/widgets.js";

const SPANS = { "5 min": 5, "30 min": 30, "3 hours": 180, "24 hours": 1440 };

export async function statusPage({ query, signal }) {
  const body = h("div.stack");
  const first = Object.keys(SPANS).find((span) => SPANS[span] === Number(query.get("minutes"))) ?? "30 min";
  let minutes = SPANS[first];
  const load = async () => {
    const asked = minutes;
    const overview = await get(`v1/overview?minutes=${asked}`, signal);
    if (asked !== minutes) return;
    refill(body, incomplete(overview), figures(overview), charts(overview), h("h2", "Workers"), workers(overview));
  };
  const choose = (span) => {
    minutes = SPANS[span];
    keepPlace({ minutes });
    load().catch((error) => fill(body, note("bad", "The figures did not load.", error.message)));
  };
  await load();
  poll(3, signal, load);
  return [
    heading("Status", {
      below: "Everyone's jobs together.",
      tools: segments("Period", Object.keys(SPANS), choose, first),
    }),
    body,
  ];
}

const incomplete = ({ complete_since: since }) =>
  since && note("warn", `The figures before ${moment(since)} are too low.`, "Only the last 2,000 jobs are counted.");

function figures({ queued, running, oldest_queued_seconds, points }) {
  const sum = (name) => points.reduce((total, point) => total + point[name], 0);
  const figure = (name, value, remark) => h("div.card", h("dt", name), h("dd", number(value), h("small", remark)));
  return h(
    "dl.figures",
    figure("Queued", queued, queued ? `the oldest for ${duration(oldest_queued_seconds)}` : "now"),
    figure("Running", running, "now"),
    figure("Jobs ended", sum("jobs"), `${number(sum("failed"))} of them failed`),
    figure("Tokens written", sum("generated_tokens"), "in this period"),
  );
}

function charts({ points, interval_seconds }) {
  const perMinute = (name) => (point) => (60 * point[name]) / interval_seconds;
  return h(
    "div.charts",
    chart({
      title: "Queue depth",
      about: "The most jobs that waited at once.",
      points,
      value: (point) => point.most_queued,
      label: number,
      least: 2,
    }),
    chart({
      title: "Throughput",
      about: "Jobs per minute, with failures in red.",
      points,
      value: perMinute("jobs"),
      alarm: perMinute("failed"),
      label: number,
      least: 0.1,
    }),
    chart({
      title: "Latency",
      about: "The median from joining the queue to success.",
      points,
      value: (point) => point.median_seconds,
      label: (seconds) => `${number(seconds)} s`,
      least: 0.1,
    }),
  );
}

function workers(overview) {
  return overview.workers.length ? overview.workers.map((each) => worker(each, overview.not_ready)) : empty("No worker is running.");
}

function worker({ name, status, example, model_id, stages, engine, load_error }, notReady) {
  const loaded = notReady ? pill("warn", "Cannot run new work") : pill("good", "Ready");
  const state = status === "ready" ? loaded : pill("warn", load_error ? "Paused" : "Loading");
  const adapter = (stage) =>
    engine?.adapters[stage.name] ?? stage.adapter ?? (stage.available ? "none: the base model" : "none: it cannot run");
  const own = engine?.vllm_version ? null : engine;
  const setup = facts(
    ["Model", [engine?.base_model_id ?? model_id ?? "Not loaded yet", example && " (the example)"]],
    ["Why it is paused", load_error],
    ["Server", engine?.vllm_version && `vLLM ${engine.vllm_version}, whose weights are not hashed`],
    ["Runner", own && [own.runner, own.backend && ` (${own.backend})`, own.compat && ", in compatibility mode"]],
    ["Why this runner", own?.runner_note],
    ["Warning", engine?.warnings.join(" ") || null],
    ["Device", own && `${own.device}, quantization ${own.quantization}`],
    ["Capacity", engine && `${count(engine.slots, "slot")}, context of ${count(engine.context_size, "token")}`],
  );
  const adapters = facts(...stages.map((stage) => [stage.title, h("code", adapter(stage))]));
  return h(
    "section.card.worker",
    h("header", h("h3", name), state),
    h("div.body", h("div", h("h4", "Engine"), setup), h("div", h("h4", "Adapters"), adapters)),
  );
}
