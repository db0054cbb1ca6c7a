// What a replay found: identical, or what differs.

import { h } from "../core/dom.js";
import { formatCount, humanize } from "../core/format.js";
import { hasEnded, jobsOf, replayedJobs, runNoun } from "../core/runs.js";
import { jobTitle } from "../core/stage-jobs.js";
import { HASH_LABELS } from "./receipt.js";
import { idLink, noticeBox, table } from "./widgets.js";

export function replayResult(run, config) {
  const jobs = replayedJobs(run);
  const of = run.jobs ? run.replay_of : run.replay?.of;
  if (!of) return null;
  const original = [`${runNoun(run)} `, idLink(run.jobs ? "workups" : "jobs", of)];
  if (!hasEnded(run))
    return noticeBox("busy", "Replaying.", "The outputs will be compared with those of ", original, ".");

  const titles = (some) => some.map((job) => jobTitle(job, config)).join(", ");
  const missing = jobs.filter((job) => !job.receipt.output_sha256);
  const added = jobsOf(run).filter((job) => !job.replay);
  const changed = jobs.filter((job) => job.receipt.output_sha256 && !job.replay.identical);
  const rows = jobs.flatMap((job) =>
    Object.entries(job.replay.differences).flatMap((pair) => differingFields(job, ...pair)),
  );
  const details = rows.length > 0 && differencesTable(rows, config);
  const unjudged = [
    missing.length > 0 && ` There is no output to compare for: ${titles(missing)}.`,
    added.length > 0 && ` A resume added these, so they are not compared: ${titles(added)}.`,
  ];
  const notice = jobs.map((job) => job.replay.notice && ` ${job.replay.notice}`).find(Boolean);
  if (changed.length) {
    return noticeBox(
      "bad",
      "Differs.",
      `The output of ${titles(changed)} is not that of `,
      original,
      ".",
      unjudged,
      notice,
      details,
    );
  }
  if (missing.length || !jobs.length)
    return noticeBox("warn", "Not compared.", "This replay of ", original, " did not finish.", unjudged);
  const outputs = jobs.length > 1 ? `All ${formatCount(jobs.length, "output")} match` : "The output matches";
  const despite = details && " It matches even though these differ:";
  const verdict = [`${outputs} `, original, ", byte for byte."];
  return noticeBox("good", "Identical.", verdict, unjudged, despite, details, notice);
}

/** A difference between two objects, such as lists of package versions, is narrowed to the fields that differ. */
function differingFields(job, name, { original, replay }) {
  if (JSON.stringify(original) === JSON.stringify(replay)) return [];
  if (original?.constructor !== Object || replay?.constructor !== Object) return [{ job, name, original, replay }];
  const inner = (key) => differingFields(job, `${name}: ${key}`, { original: original[key], replay: replay[key] });
  return Object.keys({ ...original, ...replay }).flatMap(inner);
}

function differencesTable(rows, config) {
  const value = (found) => h("code", typeof found === "string" ? found : JSON.stringify(found ?? null));
  const columns = {
    Stage: (row) => jobTitle(row.job, config),
    What: (row) => HASH_LABELS[row.name] ?? humanize(row.name),
    Original: (row) => value(row.original),
    Replay: (row) => value(row.replay),
  };
  return table("What differs", columns, rows);
}
