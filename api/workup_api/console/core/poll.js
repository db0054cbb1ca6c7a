// Keeps a page fresh, and knows when it is not.

import { ApiError } from "./api.js";
import { isAskingForKey } from "./key.js";

const SLOW_SECONDS = 5;
const stale = new Set();

/** `{updated, error}` of the oldest data whose refresh has failed or is overdue. The event "staleness" tells of a change. */
export const staleness = () => [...stale].sort((a, b) => a.updated - b.updated)[0];

/** Runs `refresh` at intervals while the tab is in view, when it comes back into view, and first `atOnce` if asked. */
export async function poll(seconds, signal, refresh, { atOnce = false } = {}) {
  const state = { updated: Date.now() };
  const report = (error) => {
    state.error = error;
    if (error && !signal?.aborted) stale.add(state);
    else if (!stale.delete(state)) return;
    dispatchEvent(new Event("staleness"));
  };
  const overdue = () => isAskingForKey() || report(state.error ?? new Error("The API is slow to answer."));
  let wake;
  document.addEventListener("visibilitychange", () => wake?.(), { signal });
  signal?.addEventListener("abort", () => report());
  for (let waits = !atOnce; ; waits = true) {
    if (waits) await new Promise((resolve) => setTimeout((wake = resolve), seconds * 1000));
    if (signal?.aborted) return;
    if (waits && document.hidden) continue;
    const timer = setInterval(overdue, SLOW_SECONDS * 1000);
    try {
      await refresh();
      state.updated = Date.now();
      report();
    } catch (error) {
      if (!(error instanceof ApiError || signal?.aborted)) reportError(error);
      report(error);
    }
    clearInterval(timer);
  }
}
