// The releases, and the comparison of two.

import { get } from "./api.js";

export const ACTIONS = { add: "Added", use: "Made live", retire: "Retired" };
/** The `metadata` of all that a comparison runs, as in `workup compare`. */
export const MARK = { made_by: "compare" };
export const isFromComparison = (job) => job.metadata?.made_by === MARK.made_by;

/** /v1/releases, with the names of those that are `ready`, newest first, and the `previous` live one among them. */
export async function loadReleases(signal) {
  const known = await get("v1/releases", signal);
  const ready = known.releases.filter(({ state }) => state === "ready").map(({ name }) => name);
  // Going back to a release abandons those that were live since, so a rollback does not lead to them.
  const used = [];
  for (const { release } of known.history.filter(({ action }) => action === "use"))
    used.splice(used.includes(release) ? used.indexOf(release) : used.length, Infinity, release);
  const previous = used.findLast((name) => name !== known.default && ready.includes(name));
  return { ...known, ready: ready.reverse(), previous };
}

/** Pairs of ids, as a comparison's address holds them. A side that was refused has none. */
export const comparisonPath = (kind, pairs) =>
  `/releases/compare?${kind}=${pairs.map((ids) => ids.join(".")).join("_")}`;

export function readComparison(query) {
  const kind = query.has("jobs") ? "jobs" : "workups";
  const pairs = (query.get(kind) ?? "").split("_").map((pair) => pair.split("."));
  return { kind, pairs: pairs.filter((ids) => ids.length === 2) };
}
