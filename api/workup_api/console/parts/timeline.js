// When each job waited and ran, on one scale.

import { h, svg } from "../core/dom.js";
import { between, duration, moment } from "../core/format.js";
import { nameOf, toneOf } from "./outcome.js";
import { facts } from "./widgets.js";

export function workupTimeline({ jobs, id }, lineup) {
  // Stages taken over from an earlier work-up may be days old, and would flatten the scale.
  const own = jobs.filter((job) => job.workup_id === id);
  const times = own.flatMap((job) => [job.created_at, job.queued_at, job.started_at, job.finished_at]).filter(Boolean);
  const [start, end] = [Math.min, Math.max].map((pick) => pick(...times.map((time) => new Date(time))));
  const share = (from, to) => `${(100_000 * between(from, to)) / Math.max(1, end - start)}%`;
  const span = (tone, from, to) =>
    from && svg(`rect.${tone}`, { x: share(start, from), width: share(from, to ?? end), height: "100%", rx: 3 });

  const row = (job) => {
    const bars = own.includes(job) && [
      span("plain", job.queued_at, job.started_at ?? job.finished_at),
      span(toneOf(job), job.started_at, job.finished_at),
    ];
    const said = own.includes(job) ? spent(job) : "From the earlier work-up";
    return h(
      "li",
      h("span", lineup.title(job.stage)),
      h("span.muted", said),
      svg("svg", { "aria-hidden": "true" }, bars),
    );
  };
  return h("ol.timeline", jobs.map(row));
}

function spent(job) {
  if (job.amends) return `Amended by ${job.amended_by}`;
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
