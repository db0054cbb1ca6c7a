// When each job waited and ran, on one scale.

import { h, svg } from "../core/dom.js";
import { between, duration, moment } from "../core/format.js";
import { shownName } from "../core/names.js";
import { isItem, titleOf } from "../core/steps.js";
import { nameOf, toneOf } from "./outcome.js";
import { facts } from "./widgets.js";

export function workupTimeline({ jobs }, config) {
  // The items of a fan-out run at the same time, so they share a stretch of the scale.
  const groups = Map.groupBy(jobs, (job) => (isItem(job) ? job.stage : job.id));
  // The stretches follow each other with no gaps. A wait for a person may last days, and would flatten the scale.
  const origins = new Map();
  let total = 0.001;
  for (const group of groups.values()) {
    const times = group
      .flatMap((job) => (job.amends ? [] : [job.queued_at, job.started_at, job.finished_at]))
      .filter(Boolean)
      .map(Date.parse);
    for (const job of group) origins.set(job, Math.min(...times) - total * 1000);
    total += times.length ? between(Math.min(...times), Math.max(...times)) : 0;
  }
  const row = (job) => {
    const bar = (tone, from, to) => {
      if (!from || !to || job.amends) return null;
      const share = (seconds) => `${(100 * Math.max(0, seconds)) / total}%`;
      const x = share(between(origins.get(job), from));
      return svg(`rect.${tone}`, { x, width: share(between(from, to)), height: "100%", rx: 3 });
    };
    const bars = [
      bar("plain", job.queued_at, job.started_at ?? job.finished_at),
      bar(toneOf(job), job.started_at, job.finished_at),
    ];
    return h(
      "li",
      h("span", titleOf(job, config)),
      h("span.muted", spent(job)),
      svg("svg", { "aria-hidden": "true" }, bars),
    );
  };
  return h("ol.timeline", jobs.map(row));
}

function spent(job) {
  if (job.amends) return `Corrected by ${shownName(job.amended_by)}`;
  if (!job.started_at || !job.finished_at) return nameOf(job);
  const waited = between(job.queued_at, job.started_at);
  const ran = duration(between(job.started_at, job.finished_at));
  return waited < 1 ? ran : `${duration(waited)} queued, then ${ran}`;
}

export function jobTimeline(job) {
  const later = (time) => time && `${duration(between(job.created_at, time))} after submission`;
  return facts(
    ["Submitted", moment(job.created_at)],
    ["Queued", later(job.queued_at)],
    ["Started", later(job.started_at)],
    [nameOf(job), later(job.finished_at)],
  );
}
