// Loads the releases, and encodes a comparison of two releases in a URL.

import { getJson } from "./api.js";

export const RELEASE_ACTION_LABELS = { add: "Added", use: "Made the default", retire: "Retired" };
/** The `metadata` of every run in a comparison. `workup compare` sets the same. */
export const COMPARISON_METADATA = { made_by: "compare" };
export const isFromComparison = (job) => job.metadata?.made_by === COMPARISON_METADATA.made_by;

/** The response of /v1/releases, plus the names of the `ready` releases, newest first, and the `previous` default. */
export async function loadReleases(signal) {
  const known = await getJson("v1/releases", signal);
  const ready = known.releases.filter(({ state }) => state === "ready").map(({ name }) => name);
  // Returning to a release abandons the defaults used since then, so the next rollback skips them.
  const used = [];
  for (const { release } of known.history.filter(({ action }) => action === "use"))
    used.splice(used.includes(release) ? used.indexOf(release) : used.length, Infinity, release);
  const previous = used.findLast((name) => name !== known.default && ready.includes(name));
  return { ...known, ready: ready.reverse(), previous };
}

/** Encodes pairs of ids in a comparison's path. A run that was refused has no id. */
export const comparisonPath = (kind, pairs) =>
  `/releases/compare?${kind}=${pairs.map((ids) => ids.join(".")).join("_")}`;

export function parseComparisonQuery(query) {
  const kind = query.has("jobs") ? "jobs" : "workups";
  const pairs = (query.get(kind) ?? "").split("_").map((pair) => pair.split("."));
  return { kind, pairs: pairs.filter((ids) => ids.length === 2) };
}
