// When each job waited and ran, on one scale.

import { h, svg } from "../core/dom.js";
import { between, duration, moment } from "../core/format.js";
import { shownName } from "../core/names.js";
import { nameOf, toneOf } from "./outcome.js";
import { facts } from "./widgets.js";

export function workupTimeline({ jobs }, config) {
  const span = (job) => {
    const times = [job.queued_at, job.started_at, job.finished_at].filter(Boolean);
    return times.length && !job.amends ? between(times[0], times.at(-1)) : 0;
  };
  // The stages follow each other with no gaps. A wait for a person may last days, and would flatten the scale.
  const total = Math.max(
    0.001,
    jobs.reduce((sum, job) => sum + span(job), 0),
  );
  let elapsed = 0;
  const row = (job) => {
    const start = elapsed;
    const bar = (tone, from, to) => {
      if (!from || !to || job.amends) return null;
      const share = (seconds) => `${(100 * Math.max(0, seconds)) / total}%`;
      const x = share(start + between(job.queued_at ?? from, from));
      return svg(`rect.${tone}`, { x, width: share(between(from, to)), height: "100%", rx: 3 });
    };
    const bars = [
      bar("plain", job.queued_at, job.started_at ?? job.finished_at),
      bar(toneOf(job), job.started_at, job.finished_at),
    ];
    elapsed += span(job);
    return h(
      "li",
      h("span", config.title(job.stage)),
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
