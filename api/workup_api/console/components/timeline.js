// When each job waited and ran, on one scale.

import { displayName } from "../core/display-names.js";
import { h, svg } from "../core/dom.js";
import { formatDateTime, formatDuration, secondsBetween } from "../core/format.js";
import { isFanOutItem, jobTitle } from "../core/stage-jobs.js";
import { statusName, statusTone } from "./run-status.js";
import { detailsList } from "./widgets.js";

export function workupTimeline({ jobs }, config) {
  // The items of a fan-out run at the same time, so they share one interval of the scale.
  const groups = Map.groupBy(jobs, (job) => (isFanOutItem(job) ? job.stage : job.id));
  // The intervals are drawn without gaps, because a wait for a person may last days and would dwarf the rest.
  const origins = new Map();
  let total = 0.001;
  for (const group of groups.values()) {
    const times = group
      .flatMap((job) => (job.amends ? [] : [job.queued_at, job.started_at, job.finished_at]))
      .filter(Boolean)
      .map(Date.parse);
    for (const job of group) origins.set(job, Math.min(...times) - total * 1000);
    total += times.length ? secondsBetween(Math.min(...times), Math.max(...times)) : 0;
  }
  const row = (job) => {
    const bar = (tone, from, to) => {
      if (!from || !to || job.amends) return null;
      const share = (seconds) => `${(100 * Math.max(0, seconds)) / total}%`;
      const x = share(secondsBetween(origins.get(job), from));
      return svg(`rect.${tone}`, { x, width: share(secondsBetween(from, to)), height: "100%", rx: 3 });
    };
    const bars = [
      bar("plain", job.queued_at, job.started_at ?? job.finished_at),
      bar(statusTone(job), job.started_at, job.finished_at),
    ];
    return h(
      "li",
      h("span", jobTitle(job, config)),
      h("span.muted", timingSummary(job)),
      svg("svg", { "aria-hidden": "true" }, bars),
    );
  };
  return h("ol.timeline", jobs.map(row));
}

function timingSummary(job) {
  if (job.amends) return `Amended by ${displayName(job.amended_by)}`;
  if (!job.started_at || !job.finished_at) return statusName(job);
  const waited = secondsBetween(job.queued_at, job.started_at);
  const ran = formatDuration(secondsBetween(job.started_at, job.finished_at));
  return waited < 1 ? ran : `${formatDuration(waited)} queued, then ${ran}`;
}

export function jobTimeline(job) {
  const later = (time) => time && `${formatDuration(secondsBetween(job.created_at, time))} after submission`;
  return detailsList(
    ["Submitted", formatDateTime(job.created_at)],
    ["Queued", later(job.queued_at)],
    ["Started", later(job.started_at)],
    [statusName(job), later(job.finished_at)],
  );
}
