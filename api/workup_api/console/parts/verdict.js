// What a replay found: identical, or what differs.

import { h } from "../core/dom.js";
import { count, words } from "../core/format.js";
import { hasEnded, jobsOf, nounOf } from "../core/stages.js";
import { titleOf } from "../core/steps.js";
import { HASHES } from "./receipt.js";
import { idLink, note, table } from "./widgets.js";

export function verdict(run, config) {
  const jobs = jobsOf(run);
  const of = run.jobs ? run.replay_of : run.replay?.of;
  if (!of) return null;
  const original = [`${nounOf(run)} `, idLink(run.jobs ? "workups" : "jobs", of)];
  if (!hasEnded(run)) return note("busy", "Replaying.", "The outputs will be compared with those of ", original, ".");

  const titles = (some) => some.map((job) => titleOf(job, config)).join(", ");
  const missing = jobs.filter((job) => !job.receipt.output_sha256);
  const changed = jobs.filter((job) => job.receipt.output_sha256 && !job.replay.identical);
  const rows = jobs.flatMap((job) => Object.entries(job.replay.differences).flatMap((pair) => leaves(job, ...pair)));
  const details = rows.length > 0 && differences(rows, config);
  const unjudged = missing.length > 0 && ` No output came to compare for: ${titles(missing)}.`;
  const notice = jobs.map((job) => job.replay.notice && ` ${job.replay.notice}`).find(Boolean);
  if (changed.length) {
    return note(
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
  if (missing.length) return note("warn", "Not compared.", "This replay of ", original, " did not finish.", unjudged);
  const outputs = jobs.length > 1 ? `All ${count(jobs.length, "output")} match` : "The output matches";
  const despite = details && " That is so although these differ:";
  return note("good", "Identical.", `${outputs} `, original, ", byte for byte.", despite, details, notice);
}

/** A difference between two objects, such as lists of package versions, is narrowed to the fields that differ. */
function leaves(job, name, { original, replay }) {
  if (JSON.stringify(original) === JSON.stringify(replay)) return [];
  if (original?.constructor !== Object || replay?.constructor !== Object) return [{ job, name, original, replay }];
  const inner = (key) => leaves(job, `${name}: ${key}`, { original: original[key], replay: replay[key] });
  return Object.keys({ ...original, ...replay }).flatMap(inner);
}

function differences(rows, config) {
  const value = (found) => h("code", typeof found === "string" ? found : JSON.stringify(found ?? null));
  const columns = {
    Stage: (row) => titleOf(row.job, config),
    What: (row) => HASHES[row.name] ?? words(row.name),
    Original: (row) => value(row.original),
    Replay: (row) => value(row.replay),
  };
  return table("What differs", columns, rows);
}
